/* Counters that threads share. A batch takes about a millisecond, so sleeping would cost more
   than its tasks do; a waiting thread spins, and then offers its core to other processes. */
#ifndef OOC_ELM_TICKETS_H
#define OOC_ELM_TICKETS_H
#include <stdint.h>

#ifdef _WIN32
#include <windows.h>
#define take_ticket(counter) (InterlockedIncrement64(counter) - 1)
#define reading(counter) InterlockedOr64(counter, 0)
#define sched_yield SwitchToThread
#else
#include <sched.h>
#define take_ticket(counter) __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL)
#define reading(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
#endif

static void wait_for(int64_t *counter, int64_t least)
{
    for (int64_t spins = 0; reading(counter) < least; spins++)
        if (spins > 20000)
            sched_yield();
}

/* Optimiser states decay into subnormal numbers, on which x86 is a hundred times slower. */
#if defined(__x86_64__) || defined(_M_X64)
#include <xmmintrin.h>
#define float_mode() _mm_getcsr()
#define set_float_mode(mode) _mm_setcsr(mode)
#else
#define float_mode() 0
#define set_float_mode(mode)
#endif
enum { NO_SUBNORMALS = 0x8040 };

#endif
