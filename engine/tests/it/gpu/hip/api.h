/* The types and constants that the test library needs where HIP's own headers are not installed. */
#include <stddef.h>

typedef enum {
    hipSuccess = 0,
    hipErrorInvalidValue = 1,
    hipErrorOutOfMemory = 2,
    hipErrorNoDevice = 100,
    hipErrorNoBinaryForGpu = 209,
    hipErrorUnknown = 999,
} hipError_t;
typedef enum { hipDeviceAttributeMultiprocessorCount = 63 } hipDeviceAttribute_t;
typedef enum { hipStreamCaptureModeThreadLocal = 1 } hipStreamCaptureMode;
enum { hipHostMallocDefault = 0, hipStreamNonBlocking = 1 };

typedef int hipDevice_t;
typedef void *hipDeviceptr_t, *hipStream_t, *hipModule_t, *hipFunction_t, *hipGraph_t, *hipGraphExec_t;
