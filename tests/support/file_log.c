/* For LD_PRELOAD: sees what Python and HDF5 alike do to files. FILE_LOG names a file that gets a line for each call,
   and FLOCK_ERRNO an error that flock gives. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static void note(const char *call, const char *path, long inode, long offset, long size) {
    const char *log = getenv("FILE_LOG");
    char line[4400];
    if (!log) return;
    int length = snprintf(line, sizeof line, "%s %d %ld %ld %ld %s\n", call, getpid(), inode, offset, size, path);
    int descriptor = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND | O_CREAT, 0666);
    syscall(SYS_write, descriptor, line, length);
    close(descriptor);
}

/* A negative offset stands for the file's position. */
static void note_open_file(const char *call, int descriptor, long offset, long size) {
    char link[64], path[4096] = "";
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (fstat(descriptor, &status) == 0 && readlink(link, path, sizeof path - 1) > 0 && path[0] == '/')
        note(call, path, status.st_ino, offset < 0 ? lseek(descriptor, 0, SEEK_CUR) : offset, size);
}

#define ON_FILE(name, call, offset, size, result, parameters, ...) \
    result name parameters { return note_open_file(call, file, offset, size), REAL(name)(__VA_ARGS__); }
#define ON_PATH(name, parameters, ...) \
    int name parameters { return note(#name, path, 0, 0, 0), REAL(name)(__VA_ARGS__); }

ON_FILE(write, "write", -1, size, ssize_t, (int file, const void *data, size_t size), file, data, size)
ON_FILE(pwrite, "write", at, size, ssize_t, (int file, const void *data, size_t size, off_t at), file, data, size, at)
ON_FILE(pwrite64, "write", at, size, ssize_t, (int file, const void *data, size_t size, off64_t at), file, data, size, at)
ON_FILE(fsync, "sync", 0, 0, int, (int file), file)
ON_FILE(fdatasync, "sync", 0, 0, int, (int file), file)
ON_PATH(mkdir, (const char *path, mode_t mode), path, mode)
ON_PATH(unlink, (const char *path), path)
ON_PATH(rename, (const char *old, const char *path), old, path)
ON_PATH(link, (const char *old, const char *path), old, path)

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = va_arg(rest, mode_t);
    va_end(rest);
    note(flags & O_CREAT ? "create" : "open", path, 0, 0, 0);
    return REAL(open64)(path, flags, mode);
}

int flock(int file, int operation) {
    const char *error = getenv("FLOCK_ERRNO");
    return error ? (errno = atoi(error), -1) : syscall(SYS_flock, file, operation);
}
