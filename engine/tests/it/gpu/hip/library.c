/* A HIP runtime for tests, with only the calls that the engine makes. It keeps memory and checks launches, but runs no
 * kernel. It is stricter than HIP: it refuses each misuse, and keeps the first for test_misuse.
 *
 * With REAL_HEADERS the compiler checks each definition against HIP's declaration, and the constants that the engine
 * must pass are HIP's own. One thread may be inside the library at a time. */
#include <elf.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef REAL_HEADERS
#include <hip/hip_runtime_api.h>
#else
#include "api.h"
#endif

enum { MAX_GPUS = 4, MULTIPROCESSORS = 32, MAX_THREADS = 1024, MAX_SHARED_BYTES = 64 << 10, MAX_GRID_SIDE = 65535 };

typedef enum { MEMORY, PINNED, STREAM, MODULE, FUNCTION, GRAPH, EXECUTABLE } Kind;
static const char *const KINDS[] = {"memory", "pinned memory", "stream", "module", "function", "graph", "executable"};

/* Objects and their addresses are never reused, so a stale handle is always recognized. */
typedef struct Object {
    Kind kind;
    int gpu;
    char *start;
    size_t bytes;
    /* A function's module, and its launch bound. */
    void *module;
    unsigned threads;
    /* Kernels in a graph or an executable. */
    size_t kernels;
    struct Object *next;
} Object;

static struct {
    char name[64];
    unsigned machine;
    size_t total, used;
} gpus[MAX_GPUS];
static int gpu_count;
static _Thread_local int current = -1;
static bool initialized;

static Object *live, *capturing;
static size_t captured, launched, replayed;
/* A download lands only when its stream is waited for. */
static struct {
    void *to, *from;
    size_t bytes;
} pending;
static bool busy;
static long calls_before_failure = -1;
static const char *failed_call;
static char misuse[256];

static hipError_t refuse(const char *call, const char *problem) {
    if (!*misuse) snprintf(misuse, sizeof misuse, "%s: %s", call, problem);
    return hipErrorInvalidValue;
}

#define REQUIRE(condition, problem) \
    if (!(condition)) return refuse(__func__, problem)
#define MAY_FAIL \
    if (calls_before_failure >= 0 && calls_before_failure-- == 0) return failed_call = __func__, hipErrorUnknown
#define INITIALIZED REQUIRE(initialized, "hipInit was not called")
#define ON_DEVICE REQUIRE(current >= 0, "this thread never set the device")
#define OUTSIDE_CAPTURE REQUIRE(!capturing, "a capture is under way")
/* How most calls start. Those that release something never fail on demand. */
#define ENTER \
    ON_DEVICE; \
    OUTSIDE_CAPTURE; \
    MAY_FAIL

static Object *create(Kind kind, size_t bytes) {
    Object *object = malloc(sizeof *object);
    char *start = malloc(bytes);
    if (!object || !start) abort();
    /* Fresh memory is not zero. */
    memset(start, 0xff, bytes);
    *object = (Object){.kind = kind, .gpu = current, .start = start, .bytes = bytes, .next = live};
    return live = object;
}

static void *create_handle(Kind kind) { return create(kind, 1)->start; }

/* The live object on the current GPU that holds `bytes` at `address`. */
static Object *holder(Kind kind, const void *address, size_t bytes) {
    for (Object *object = live; object; object = object->next) {
        uintptr_t offset = (uintptr_t)address - (uintptr_t)object->start;
        if (object->kind == kind && object->gpu == current && offset < object->bytes && bytes <= object->bytes - offset)
            return object;
    }
    return NULL;
}

static Object *find(Kind kind, const void *handle) {
    Object *object = holder(kind, handle, 0);
    return object && object->start == handle ? object : NULL;
}

static hipError_t destroy(const char *call, Kind kind, const void *handle) {
    Object *object = find(kind, handle), **link = &live;
    if (current < 0) return refuse(call, "this thread never set the device");
    if (capturing) return refuse(call, "a capture is under way");
    if (!object) return refuse(call, "no such object is alive");
    if (kind == MEMORY) gpus[current].used -= object->bytes;
    while (*link != object) link = &(*link)->next;
    *link = object->next;
    return hipSuccess;
}

void test_add_gpu(const char *name, unsigned machine, size_t memory) {
    if (gpu_count == MAX_GPUS) abort();
    snprintf(gpus[gpu_count].name, sizeof gpus->name, "%s", name);
    gpus[gpu_count].machine = machine;
    gpus[gpu_count++].total = memory;
}

void test_fail_after(long calls) { calls_before_failure = calls; }

const char *test_failed_call(void) { return failed_call; }

size_t test_launched(void) { return launched; }

size_t test_replayed(void) { return replayed; }

const char *test_misuse(void) { return *misuse ? misuse : NULL; }

/* The kind of something that was never released. Functions go with their module. */
const char *test_leak(void) {
    for (Object *object = live; object; object = object->next)
        if (object->kind != FUNCTION) return KINDS[object->kind];
    return NULL;
}

/* From here on, HIP must declare every function that is exported. */
#ifdef REAL_HEADERS
#pragma GCC diagnostic error "-Wmissing-prototypes"
#endif

hipError_t hipDrvGetErrorString(hipError_t error, const char **text) {
    switch (error) {
        case hipErrorInvalidValue: *text = misuse; return hipSuccess;
        case hipErrorOutOfMemory: *text = "memory ran out"; return hipSuccess;
        case hipErrorNoDevice: *text = "there is no GPU"; return hipSuccess;
        case hipErrorNoBinaryForGpu: *text = "the code is for another GPU"; return hipSuccess;
        default: return hipErrorInvalidValue;
    }
}

hipError_t hipInit(unsigned flags) {
    REQUIRE(flags == 0, "flags must be 0");
    MAY_FAIL;
    initialized = true;
    return hipSuccess;
}

hipError_t hipGetDeviceCount(int *count) {
    INITIALIZED;
    MAY_FAIL;
    *count = gpu_count;
    return gpu_count ? hipSuccess : hipErrorNoDevice;
}

#define KNOWN(gpu) \
    INITIALIZED; \
    REQUIRE(0 <= gpu && gpu < gpu_count, "no such GPU")

hipError_t hipDeviceGet(hipDevice_t *device, int ordinal) {
    KNOWN(ordinal);
    MAY_FAIL;
    *device = ordinal;
    return hipSuccess;
}

hipError_t hipDeviceGetName(char *name, int room, hipDevice_t device) {
    KNOWN(device);
    MAY_FAIL;
    snprintf(name, room, "%s", gpus[device].name);
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    KNOWN(device);
    REQUIRE(attribute == hipDeviceAttributeMultiprocessorCount, "an unexpected attribute");
    MAY_FAIL;
    *value = MULTIPROCESSORS;
    return hipSuccess;
}

hipError_t hipSetDevice(int device) {
    KNOWN(device);
    current = device;
    return hipSuccess;
}

hipError_t hipMemGetInfo(size_t *unused, size_t *total) {
    ENTER;
    *total = gpus[current].total;
    *unused = *total - gpus[current].used;
    return hipSuccess;
}

hipError_t hipMalloc(void **address, size_t bytes) {
    ENTER;
    REQUIRE(bytes > 0, "no bytes, for which HIP gives a null address");
    if (bytes > gpus[current].total - gpus[current].used) return hipErrorOutOfMemory;
    gpus[current].used += bytes;
    *address = create(MEMORY, bytes)->start;
    return hipSuccess;
}

hipError_t hipFree(void *address) { return destroy(__func__, MEMORY, address); }

hipError_t hipHostMalloc(void **pointer, size_t bytes, unsigned flags) {
    ENTER;
    REQUIRE(bytes > 0 && flags == hipHostMallocDefault, "no bytes, or unexpected flags");
    *pointer = create(PINNED, bytes)->start;
    return hipSuccess;
}

hipError_t hipHostFree(void *pointer) {
    REQUIRE(!pending.bytes, "a download is under way");
    return destroy(__func__, PINNED, pointer);
}

#define ON_STREAM REQUIRE(find(STREAM, stream), "no such stream is alive")
#define IN_RANGE(kind, address) REQUIRE(holder(kind, address, bytes), "the bytes lie outside live memory")

hipError_t hipMemsetD8Async(hipDeviceptr_t address, unsigned char byte, size_t bytes, hipStream_t stream) {
    ENTER;
    ON_STREAM;
    IN_RANGE(MEMORY, address);
    memset(address, byte, bytes);
    return hipSuccess;
}

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, const void *from, size_t bytes, hipStream_t stream) {
    ENTER;
    ON_STREAM;
    IN_RANGE(MEMORY, to);
    memcpy(to, from, bytes);
    return hipSuccess;
}

hipError_t hipMemcpyDtoHAsync(void *to, hipDeviceptr_t from, size_t bytes, hipStream_t stream) {
    ENTER;
    ON_STREAM;
    IN_RANGE(MEMORY, from);
    IN_RANGE(PINNED, to);
    pending.to = to, pending.from = from, pending.bytes = bytes;
    return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    ENTER;
    REQUIRE(flags == hipStreamNonBlocking, "unexpected flags");
    *stream = create_handle(STREAM);
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(__func__, STREAM, stream); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
    ENTER;
    ON_STREAM;
    if (pending.bytes) memcpy(pending.to, pending.from, pending.bytes);
    pending.bytes = 0;
    busy = false;
    return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    ENTER;
    REQUIRE((uintptr_t)image % _Alignof(Elf64_Ehdr) == 0, "the image is not aligned");
    const Elf64_Ehdr *header = image;
    const unsigned amdgpu = 224, machine_mask = 0xff;
    REQUIRE(!memcmp(image, ELFMAG, SELFMAG) && header->e_type == ET_DYN && header->e_machine == amdgpu, "no code object");
    if ((header->e_flags & machine_mask) != gpus[current].machine) return hipErrorNoBinaryForGpu;
    /* Like HIP, this goes on reading the caller's copy. */
    Object *object = create(MODULE, sizeof image);
    memcpy(object->start, &image, sizeof image);
    *module = (void *)object->start;
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) {
    REQUIRE(!busy, "its kernels may be running");
    return destroy(__func__, MODULE, module);
}

/* Whether the image exports a descriptor for `kernel`. */
static bool exports(const char *image, const char *kernel) {
    const Elf64_Ehdr *header = (const void *)image;
    const Elf64_Shdr *sections = (const void *)(image + header->e_shoff);
    size_t length = strlen(kernel);
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        if (section->sh_type != SHT_DYNSYM) continue;
        const Elf64_Sym *symbols = (const void *)(image + section->sh_offset);
        for (size_t i = 0; i < section->sh_size / sizeof *symbols; i++) {
            const char *name = image + sections[section->sh_link].sh_offset + symbols[i].st_name;
            if (!strncmp(name, kernel, length) && !strcmp(name + length, ".kd")) return true;
        }
    }
    return false;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    ENTER;
    REQUIRE(find(MODULE, module), "no such module is alive");
    REQUIRE(exports(*(const char **)module, name), "the code object lacks the symbol");
    Object *object = create(FUNCTION, 1);
    object->module = module;
    /* The inspection of the code shows that the bound in the symbol is the compiled one. */
    object->threads = atoi(strrchr(name, '_') + 1);
    *function = (void *)object->start;
    return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads_x,
                                 unsigned threads_y, unsigned threads_z, unsigned shared_bytes, hipStream_t stream,
                                 void **parameters, void **extra) {
    ON_DEVICE;
    ON_STREAM;
    Object *kernel = find(FUNCTION, function);
    REQUIRE(kernel && find(MODULE, kernel->module), "no such function is alive");
    uint64_t threads = (uint64_t)threads_x * threads_y * threads_z;
    REQUIRE(threads > 0 && threads <= kernel->threads && threads <= MAX_THREADS, "too many threads, or none");
    REQUIRE(x && y && z, "an empty grid");
    REQUIRE((uint64_t)x * threads_x <= UINT32_MAX && y <= MAX_GRID_SIDE && z <= MAX_GRID_SIDE, "too large a grid");
    REQUIRE(shared_bytes <= MAX_SHARED_BYTES, "more than 64 KB of LDS");
    REQUIRE(parameters && parameters[0] && !extra, "the parameter is not passed as expected");
    MAY_FAIL;
    if (capturing) captured++;
    else launched++, busy = true;
    return hipSuccess;
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    ENTER;
    ON_STREAM;
    REQUIRE(mode == hipStreamCaptureModeThreadLocal, "an unexpected mode");
    capturing = find(STREAM, stream);
    captured = 0;
    return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
    ON_DEVICE;
    REQUIRE(capturing && capturing == find(STREAM, stream), "the stream is not capturing");
    capturing = NULL;
    MAY_FAIL;
    *graph = create_handle(GRAPH);
    live->kernels = captured;
    return hipSuccess;
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
    ENTER;
    Object *source = find(GRAPH, graph);
    REQUIRE(source && flags == 0, "no such graph is alive, or unexpected flags");
    *executable = create_handle(EXECUTABLE);
    live->kernels = source->kernels;
    return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(__func__, GRAPH, graph); }

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
    ENTER;
    ON_STREAM;
    Object *object = find(EXECUTABLE, executable);
    REQUIRE(object, "no such executable is alive");
    replayed += object->kernels;
    busy = true;
    return hipSuccess;
}

hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return destroy(__func__, EXECUTABLE, executable); }
