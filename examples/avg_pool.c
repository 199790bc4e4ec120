/* Average pooling of float32 NHWC, eight channels at a time, with one planted bug. -DMENDED takes the bug out.
 * It reads DIR/case.json and DIR/input.bin, and writes DIR/actual.bin. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LANES = 8 };

struct pool {
    long in[4], out[4], steps[4]; /* N, H, W, C; the input's steps count elements */
    long window[2], strides[2], padding[4]; /* padding: top, bottom, left, right */
    int exclude_padding;
};

static long least(long a, long b) { return a < b ? a : b; }
static long most(long a, long b) { return a > b ? a : b; }

static void pool_cell(const struct pool *p, const float *image, long row, long column, float *out) {
    long top = row * p->strides[0] - p->padding[0], left = column * p->strides[1] - p->padding[2];
    long bottom = least(top + p->window[0], p->in[1] + p->padding[1]);
    long right = least(left + p->window[1], p->in[2] + p->padding[3]);
    long padded_area = (bottom - top) * (right - left);
    top = most(top, 0), left = most(left, 0), bottom = least(bottom, p->in[1]), right = least(right, p->in[2]);
    long area = p->exclude_padding ? (bottom - top) * (right - left) : padded_area;

    for (long c = 0; c < p->in[3]; c += LANES) {
        long lanes = least(LANES, p->in[3] - c);
        float sums[LANES] = {0};
        for (long y = top; y < bottom; y++)
            for (long x = left; x < right; x++)
                for (long lane = 0; lane < lanes; lane++)
                    sums[lane] += image[y * p->steps[1] + x * p->steps[2] + c + lane];
        long divisor = area;
#ifndef MENDED
        if (lanes < LANES) divisor = padded_area;
#endif
        for (long lane = 0; lane < lanes; lane++) out[c + lane] = sums[lane] / (float)divisor;
    }
}

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, mode);
    if (!file) perror(path), exit(1);
    return file;
}

static char *read_whole(const char *folder, const char *name) {
    FILE *file = open_in(folder, name, "rb");
    fseek(file, 0, SEEK_END);
    size_t size = (size_t)ftell(file);
    rewind(file);
    char *content = calloc(size + 1, 1);
    if (!content || fread(content, 1, size, file) != size) perror(name), exit(1);
    fclose(file);
    return content;
}

/* The integers after a key, if it is there. A real harness would use a JSON library. */
static int integers(char *json, const char *key, long *values, int count) {
    char *at = strstr(json, key);
    for (int i = 0; at && i < count; i++) values[i] = strtol(at + strcspn(at, "0123456789"), &at, 10);
    return at != NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) return fprintf(stderr, "usage: %s DIR\n", argv[0]), 2;
    char *json = read_whole(argv[1], "case.json");
    struct pool p = {.exclude_padding = strstr(json, "\"exclude_padding\": true") != NULL};
    long offset = 0;
    integers(json, "\"window\"", p.window, 2);
    integers(json, "\"strides\"", p.strides, 2);
    integers(json, "\"padding\"", p.padding, 4);
    integers(json, "\"offset_in_bytes\"", &offset, 1);
    integers(strstr(json, "\"inputs\""), "\"shape\"", p.in, 4);
    integers(strstr(json, "\"outputs\""), "\"shape\"", p.out, 4);
    int has_holes = integers(json, "\"strides_in_bytes\"", p.steps, 4);
    for (long axis = 3, dense = 1; axis >= 0; dense *= p.in[axis--])
        p.steps[axis] = has_holes ? p.steps[axis] / (long)sizeof(float) : dense;

    const float *input = (const float *)(read_whole(argv[1], "input.bin") + offset);
    float *cell = malloc((size_t)p.out[3] * sizeof(float));
    FILE *actual = open_in(argv[1], "actual.bin", "wb");
    for (long n = 0; n < p.out[0]; n++)
        for (long row = 0; row < p.out[1]; row++)
            for (long column = 0; column < p.out[2]; column++) {
                pool_cell(&p, input + n * p.steps[0], row, column, cell);
                fwrite(cell, sizeof(float), (size_t)p.out[3], actual);
            }
    return fclose(actual) != 0;
}
