/* One call of an integer Gram kernel: out[i, j] += codes[:, i] . codes[:, j] for i <= j and
   first <= j < last. */
#ifndef OOC_ELM_INT8_JOB_H
#define OOC_ELM_INT8_JOB_H
#include <stddef.h>
#include <stdint.h>

enum { GRAM_WORK_BYTES = 3 << 20 };

typedef struct {
    const int8_t *codes; /* (n_rows, n_nodes), in C order */
    int32_t *out;        /* (n_nodes, n_nodes), in Fortran order */
    ptrdiff_t n_rows, n_nodes, first, last;
    void *work;          /* GRAM_WORK_BYTES, at any alignment */
} gram_job;

#endif
