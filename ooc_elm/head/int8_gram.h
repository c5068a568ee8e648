/* Which integer Gram kernels this compiler can build and this CPU can run. */
#ifndef OOC_ELM_INT8_GRAM_H
#define OOC_ELM_INT8_GRAM_H
#include "int8_job.h"

/* Windows has none: MSVC lacks vector types, and MinGW misaligns them on the stack. The limits
   for Clang allow for Apple, whose version numbers run ahead. */
#if !defined(__x86_64__) || defined(_WIN32)
#define GRAM_X86 0
#elif defined(__clang__)
#define GRAM_X86 (__clang_major__ >= 11)
#define GRAM_AVX_VNNI (__clang_major__ >= 13)
#else
#define GRAM_X86 (__GNUC__ >= 8)
#define GRAM_AVX_VNNI (__GNUC__ >= 11)
#endif

enum { GRAM_MAX_KERNELS = 3 };

typedef struct {
    const char *name;
    void (*add_gram)(const gram_job *job);
} gram_kernel;

#if GRAM_X86
#include <cpuid.h>

#include "int8_kernels.h"

/* The register files that the operating system saves when it switches threads. */
static unsigned saved_registers(void)
{
    const unsigned osxsave = 1u << 27;
    unsigned eax, ebx, ecx, edx;
    __cpuid(1, eax, ebx, ecx, edx);
    if (!(ecx & osxsave))
        return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return eax;
}

/* List the kernels that can run, best first, and return how many there are. */
static int find_gram_kernels(gram_kernel *found)
{
    const unsigned ymm = 0x06, zmm = 0xe6, saved = saved_registers();
    const unsigned avx2 = 1u << 5, avx512_f_bw = 1u << 16 | 1u << 30, avx512_vnni = 1u << 11;
    unsigned last_subleaf, ebx, ecx, edx;
    int count = 0;
    if (!__get_cpuid_count(7, 0, &last_subleaf, &ebx, &ecx, &edx))
        return 0;
    if ((saved & ymm) != ymm || !(ebx & avx2))
        return 0;
    if ((saved & zmm) == zmm && (ebx & avx512_f_bw) == avx512_f_bw && (ecx & avx512_vnni))
        found[count++] = (gram_kernel){"avx512-vnni", add_gram_avx512_vnni};
#if GRAM_AVX_VNNI
    if (last_subleaf >= 1) {
        const unsigned avx_vnni = 1u << 4;
        unsigned eax;
        __cpuid_count(7, 1, eax, ebx, ecx, edx);
        if (eax & avx_vnni)
            found[count++] = (gram_kernel){"avx-vnni", add_gram_avx_vnni};
    }
#endif
    found[count++] = (gram_kernel){"avx2", add_gram_avx2};
    return count;
}
#else
static int find_gram_kernels(gram_kernel *found)
{
    (void)found;
    return 0;
}
#endif

#endif
