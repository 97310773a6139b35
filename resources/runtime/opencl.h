/* The part of OpenCL 1.2 that a built library uses. It is loaded at run time, so nothing is needed to link. */
#ifndef STUDIO_OPENCL_H
#define STUDIO_OPENCL_H

#include "system.h"

enum {
    CL_DEVICE_TYPE_GPU = 4, CL_DEVICE_MAX_WORK_ITEM_SIZES = 0x1005, CL_DEVICE_NAME = 0x102B,
    CL_KERNEL_WORK_GROUP_SIZE = 0x11B0,
    CL_MEM_READ_WRITE = 1, CL_MEM_READ_ONLY = 4, CL_MEM_COPY_HOST_PTR = 32,
};
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFFu

#define OPENCL_FUNCTIONS(F) \
    F(int, GetPlatformIDs, unsigned, void **, unsigned *) \
    F(int, GetDeviceIDs, void *, uint64_t, unsigned, void **, unsigned *) \
    F(int, GetDeviceInfo, void *, unsigned, size_t, void *, size_t *) \
    F(void *, CreateContext, const intptr_t *, unsigned, void **, void *, void *, int *) \
    F(void *, CreateCommandQueue, void *, void *, uint64_t, int *) \
    F(void *, CreateProgramWithSource, void *, unsigned, const char **, const size_t *, int *) \
    F(int, BuildProgram, void *, unsigned, void **, const char *, void *, void *) \
    F(void *, CreateKernel, void *, const char *, int *) \
    F(int, GetKernelWorkGroupInfo, void *, void *, unsigned, size_t, void *, size_t *) \
    F(int, SetKernelArg, void *, unsigned, size_t, const void *) \
    F(void *, CreateBuffer, void *, uint64_t, size_t, const void *, int *) \
    F(int, EnqueueWriteBuffer, void *, void *, unsigned, size_t, size_t, const void *, unsigned, void *, void *) \
    F(int, EnqueueReadBuffer, void *, void *, unsigned, size_t, size_t, void *, unsigned, void *, void *) \
    F(int, EnqueueNDRangeKernel, void *, void *, unsigned, const size_t *, const size_t *, const size_t *, unsigned, \
      void *, void *) \
    F(int, Finish, void *) \
    F(int, ReleaseKernel, void *) \
    F(int, ReleaseMemObject, void *) \
    F(int, ReleaseProgram, void *) \
    F(int, ReleaseCommandQueue, void *) \
    F(int, ReleaseContext, void *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct { OPENCL_FUNCTIONS(DECLARE) } opencl;

#ifdef _WIN32
IMPORT void *LoadLibraryExA(const char *, void *, unsigned long);
IMPORT void *GetProcAddress(void *, const char *);
#define SEARCH_SYSTEM_FOLDER 0x800
#define open_library(name) LoadLibraryExA(name, NULL, SEARCH_SYSTEM_FOLDER)
#define find_function GetProcAddress
#else
void *dlopen(const char *, int);
void *dlsym(void *, const char *);
#define BIND_LAZILY 1
#define open_library(name) dlopen(name, BIND_LAZILY)
#define find_function dlsym
#endif

static const char *const opencl_drivers[] = {
#if defined(_WIN32)
    "OpenCL.dll",
#elif defined(__APPLE__)
    "/System/Library/Frameworks/OpenCL.framework/OpenCL",
#else
    "libOpenCL.so.1", "libOpenCL.so", "libOpenCL-pixel.so", "/vendor/lib64/libOpenCL.so", "libGLES_mali.so",
    "/vendor/lib64/egl/libGLES_mali.so", "libmali.so", "libPVROCL.so",
#endif
    NULL,
};

/* Pixel phones' driver must be switched on, and hands out its functions itself. */
static int load_functions(opencl *cl, void *driver) {
    void (*enable)(void) = (void (*)(void))find_function(driver, "enableOpenCL");
    void *(*hand_out)(const char *) = (void *(*)(const char *))find_function(driver, "loadOpenCLPointer");
    int is_complete = 1;
    if (enable) enable();
#define LOAD(result, name, ...) \
    is_complete &= (*(void **)&cl->name = hand_out ? hand_out("cl" #name) : find_function(driver, "cl" #name)) != NULL;
    OPENCL_FUNCTIONS(LOAD)
    return is_complete;
}

/* The first GPU, or else any device. */
static void *first_device(const opencl *cl) {
    enum { MAX_PLATFORMS = 16 };
    void *platforms[MAX_PLATFORMS], *device;
    unsigned count;
    if (cl->GetPlatformIDs(MAX_PLATFORMS, platforms, &count)) return NULL;
    for (int any = 0; any < 2; any++)
        for (unsigned index = 0; index < count && index < MAX_PLATFORMS; index++)
            if (!cl->GetDeviceIDs(platforms[index], any ? CL_DEVICE_TYPE_ALL : CL_DEVICE_TYPE_GPU, 1, &device, NULL))
                return device;
    return NULL;
}

/* Drivers stay loaded, since many crash when unloaded, and start one at a time, since some cannot start twice at once. */
static void *open_opencl(opencl *cl) {
    static char is_busy;
    void *device = NULL;
    lock_briefly(&is_busy);
    for (const char *const *name = opencl_drivers; *name && !device; name++) {
        void *driver = open_library(*name);
        if (driver && load_functions(cl, driver)) device = first_device(cl);
    }
    unlock(&is_busy);
    return device;
}

#endif
