/* Asks the processor what it can run. __builtin_cpu_supports would do, but it calls into a
   runtime library that Microsoft's linker is not given. */
#ifndef EXPFAM_CPU_H
#define EXPFAM_CPU_H

#include <stdint.h>

#ifdef __x86_64__
typedef struct { uint32_t eax, ebx, ecx, edx; } CpuAnswer;

static inline CpuAnswer ask_cpu(uint32_t leaf) {
    CpuAnswer answer;
    __asm__("cpuid"
            : "=a"(answer.eax), "=b"(answer.ebx), "=c"(answer.ecx), "=d"(answer.edx)
            : "a"(leaf), "c"(0));
    return answer;
}

/* Whether the operating system keeps the wide registers when it changes threads. */
static inline int system_saves_avx(void) {
    const uint32_t sse_and_avx_state = 1 << 1 | 1 << 2;
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & sse_and_avx_state) == sse_and_avx_state;
}

/* AVX2, and FMA with it. Each question may be asked only if the one before it allows. */
static inline int cpu_has_avx2(void) {
    const uint32_t fma = 1 << 12, xgetbv = 1 << 27, avx = 1 << 28, avx2 = 1 << 5;
    const uint32_t needed = fma | xgetbv | avx, last_leaf = ask_cpu(0).eax;
    return last_leaf >= 7 && (ask_cpu(1).ecx & needed) == needed && system_saves_avx()
        && (ask_cpu(7).ebx & avx2);
}
#else
#define cpu_has_avx2() 0
#endif

#endif
