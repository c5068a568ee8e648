/* CLONED compiles a plain C loop once for each vector width and picks one when the module loads,
   so that a default build runs on any CPU. It needs the GNU loader's indirect functions. */
#ifndef OOC_ELM_CLONES_H
#define OOC_ELM_CLONES_H
#include <stdint.h>

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define CLONED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 6
#define CLONED __attribute__((target_clones("avx2", "default")))
#else
#define CLONED
#endif

#endif
