/* The few CUDA calls whose results onnxruntime reads. Every other one is generated, and only
   returns success. No kernel runs, so these show placement and planning, never values or speed. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GIVES(name, type, value) int name(type *result) { *result = value; return 0; }

GIVES(cudaGetDeviceCount, int, 1)
GIVES(cudaGetDevice, int, 0)
GIVES(cudaDeviceGetAttribute, int, 8)
GIVES(cudaRuntimeGetVersion, int, 12080)
GIVES(cudaDriverGetVersion, int, 13000)
GIVES(cudaStreamCreateWithFlags, void *, malloc(1))
GIVES(cudaEventCreateWithFlags, void *, malloc(1))
GIVES(cublasCreate_v2, void *, malloc(1))
GIVES(cublasLtCreate, void *, malloc(1))
GIVES(cudnnCreate, void *, malloc(1))
GIVES(cudnnCreateTensorDescriptor, void *, malloc(1))

size_t cudnnGetVersion(void) { return 91000; }
const char *cudnnGetErrorString(void) { return "stand-in"; }
const char *cudaGetErrorString(void) { return "stand-in"; }

int cudaGetDeviceProperties(int *fields) {
    memset(fields, 0, 1000);
    fields[77] = 32;                                      /* warpSize */
    for (int i = 80; i < 87; i++) fields[i] = 1024;       /* the limits of blocks and grids */
    fields[90] = 8;                                       /* major */
    return 0;
}
int cudaGetDeviceProperties_v2(int *fields) { return cudaGetDeviceProperties(fields); }

int cudaMemGetInfo(size_t *unused, size_t *all) { *unused = *all = 1 << 30; return 0; }
int cudaMalloc(void **block, size_t size) { return !(*block = calloc(size + 1, 1)); }
int cudaMallocHost(void **block, size_t size) { return cudaMalloc(block, size); }
int cudaMemcpy(void *to, const void *from, size_t size) { memmove(to, from, size); return 0; }
int cudaMemcpyAsync(void *to, const void *from, size_t size) { return cudaMemcpy(to, from, size); }

#define NO_BYTES(name) int name(void *a, void *b, void *c, void *d, size_t *n) { return *n = 0; }
NO_BYTES(cudnnGetReductionWorkspaceSize)
NO_BYTES(cudnnGetReductionIndicesSize)

/* Adds a byte to the file $STAND_IN_PLANS for every execution plan that is made. */
int cudnnBackendCreateDescriptor(int kind, void **descriptor) {
    const char *name = getenv("STAND_IN_PLANS");
    if (kind == 5 && name) {
        FILE *plans = fopen(name, "a");
        fputc('.', plans);
        fclose(plans);
    }
    *descriptor = malloc(1);
    return 0;
}

/* There is one of every descriptor and number, and none of anything else. */
int cudnnBackendGetAttribute(void *descriptor, int name, int type, int64_t room, int64_t *count,
                             void *values) {
    enum { INT64 = 3, DESCRIPTOR = 15, INT32 = 23 };
    if (count) *count = type == INT64 || type == DESCRIPTOR;
    if (room && (type == INT64 || type == INT32)) memset(values, 0, type == INT64 ? 8 : 4);
    return 0;
}
