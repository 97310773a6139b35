/* Stands in for a Pixel's libOpenCL-pixel.so, which gives its functions only once it is switched on. */
#include <dlfcn.h>
#include <stddef.h>

static void *driver;

void enableOpenCL(void) { driver = dlopen(REAL_DRIVER, RTLD_LAZY); }
void *loadOpenCLPointer(const char *name) { return driver ? dlsym(driver, name) : NULL; }
