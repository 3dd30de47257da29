/* Preloaded, it makes every file system one without locks or shared mappings, as some network ones are. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>

static int control(int file, int command, void *argument) {
    int locks[] = {F_SETLK, F_SETLKW, F_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_OFD_GETLK};
    for (int i = 0; i < 6; i++)
        if (command == locks[i]) return errno = ENOLCK, -1;
    return ((int (*)(int, int, ...))dlsym(RTLD_NEXT, "fcntl64"))(file, command, argument);
}

#define FCNTL(name)                                                   \
    int name(int file, int command, ...) {                            \
        va_list rest;                                                 \
        va_start(rest, command);                                      \
        int result = control(file, command, va_arg(rest, void *));    \
        va_end(rest);                                                 \
        return result;                                                \
    }
FCNTL(fcntl)
FCNTL(fcntl64)

int flock(int file, int operation) { return errno = ENOSYS, -1; }

#define MMAP(name)                                                                                        \
    void *name(void *at, size_t size, int access, int flags, int file, off_t offset) {                    \
        if (file >= 0 && flags & MAP_SHARED) return errno = ENODEV, MAP_FAILED;                           \
        return ((typeof(&mmap))dlsym(RTLD_NEXT, "mmap64"))(at, size, access, flags, file, offset);        \
    }
MMAP(mmap)
MMAP(mmap64)
