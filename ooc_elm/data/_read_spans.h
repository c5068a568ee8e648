/* Reading many small spans of a file, without the interpreter's cost for each. */
#include <stdint.h>
#include <string.h>
#ifndef _WIN32
#include <fcntl.h>
#include <unistd.h>
#endif

/* A read costs about as much as copying this many more bytes. */
enum { READ_COST_BYTES = 8 * 1024 };

typedef struct {
    const int64_t *offsets, *lengths, *to; /* sorted by offset */
    int64_t count, window_bytes;
} Spans;

/* The span after those that one read from `first` on should fetch, and that read's size. */
static int64_t after_run(const Spans *s, int64_t first, int64_t *size) {
    int64_t next = first + 1;
    for (*size = s->lengths[first]; next < s->count; next++) {
        const int64_t start = s->offsets[next] - s->offsets[first], end = start + s->lengths[next];
        if (start < 0 || start > *size + READ_COST_BYTES) break;
        if (end > s->window_bytes || *size > s->window_bytes) break;
        if (end > *size) *size = end;
    }
    return next;
}

/* Return how many spans were read. The caller reads any others, and explains what fails. */
static int64_t read_runs(int file, const Spans *s, uint8_t *window, uint8_t *target) {
    int64_t first = 0;
#ifndef _WIN32
    int64_t next, size;
#ifdef POSIX_FADV_WILLNEED
    /* Asking for everything first lets the disk work on many reads at once. */
    for (; first < s->count; first = next) {
        next = after_run(s, first, &size);
        if (size) posix_fadvise(file, s->offsets[first], size, POSIX_FADV_WILLNEED);
    }
#endif
    for (first = 0; first < s->count; first = next) {
        next = after_run(s, first, &size);
        const int is_alone = next == first + 1;
        if (pread(file, is_alone ? target + s->to[first] : window, size, s->offsets[first]) != size)
            break;
        for (int64_t i = first; i < next && !is_alone; i++)
            memcpy(target + s->to[i], window + (s->offsets[i] - s->offsets[first]), s->lengths[i]);
    }
#endif
    return first;
}
