/* The watcher: a library in LD_PRELOAD that logs which paths a task's programs use.
 *
 * It runs inside other people's programs, so it keeps no descriptor open, allocates nothing,
 * takes no lock and leaves errno as the real call set it. Its own system calls go through
 * syscall(), which it does not wrap.
 *
 * MR_WATCHER_LOG names the log. An entry is a letter, an absolute path and a NUL. log.py reads it.
 *
 * MR_WATCHER_PROTECT names a folder. A process that is about to change a file there, or to start
 * a program that cannot be watched, stops before it does. The task then starts again elsewhere.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define HERE AT_FDCWD

enum {
    READ = 'r',       /* Also stat, access and exec. */
    MISSED = 'm',
    LISTED = 'l',
    SEARCHED = 'i',   /* Listed by Python's import system. */
    TRUNCATED = 't',
    APPENDED = 'a',
    CHANGED = 'c',    /* In a way that depends on what was there, such as unlink or O_RDWR. */
    REPLACED = 'n',   /* By a rename or a new temporary file. */
    MADE_FOLDER = 'd',
    MOVED = 'v',      /* With all that is below it. */
    UNWATCHABLE = 'u',
    STOPPED = 's',
};

/* On x86-64 and 64-bit Arm, all arguments of the wrapped functions travel in registers, also the
 * variadic ones. So one signature serves for all. */
typedef intptr_t Word;
typedef Word (*Function)(Word, Word, Word, Word, Word, Word);

/* These exist only in Python, in a Go program that is linked dynamically, and in glibc. */
extern void Py_Initialize(void) __attribute__((weak, visibility("default")));
extern void crosscall2(void) __attribute__((weak, visibility("default")));
extern void *dlvsym(void *, const char *, const char *) __attribute__((weak, visibility("default")));

/* Copies, since a program may overwrite its environment. */
static char log_path[PATH_MAX], protected_folder[PATH_MAX], temp_folder[PATH_MAX];

/* Hashes of recent entries, which are not logged again. Threads may race here, and at worst log
 * an entry twice. */
static uint64_t logged[1024];

/* AddressSanitizer would refuse to start after another preloaded library. */
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static const char *variable(char *const *environment, const char *name_and_sign) {
    size_t size = strlen(name_and_sign);
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, name_and_sign, size)) return *environment + size;
    return "";
}

static uint64_t hash(const char *text) {
    uint64_t value = 0xcbf29ce484222325;
    for (; *text; text++) value = (value ^ (unsigned char)*text) * 0x100000001b3;
    return value;
}

/* The log */

static long path_of_descriptor(int fd, char *path) {
    char link[32] = "/proc/self/fd/", *digit = link + strlen(link);
    for (int rest = fd; rest > 9; rest /= 10) digit++;
    do *digit-- = (char)('0' + fd % 10);
    while (fd /= 10);
    return syscall(SYS_readlinkat, HERE, link, path, PATH_MAX - 1);
}

/* Writes the absolute form of a name into `path`, which has room for PATH_MAX bytes. */
static bool make_absolute(int folder, const char *name, char *path) {
    long size = 0;
    if (*name != '/') {
        size = folder == HERE ? syscall(SYS_getcwd, path, PATH_MAX) - 1
                              : path_of_descriptor(folder, path);
        if (size < 1 || *path != '/') return false;
        if (*name && size > 1) path[size++] = '/';
    }
    if ((size_t)size + strlen(name) >= PATH_MAX) return false;
    memcpy(path + size, name, strlen(name) + 1);
    return true;
}

static bool is_new(const char *entry) {
    uint64_t own = hash(entry), *slot = &logged[own % (sizeof logged / sizeof *logged)];
    bool was_there = *slot == own;
    *slot = own;
    return !was_there;
}

static bool append(const char *entry) {
    long fd = syscall(SYS_openat, HERE, log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (fd < 0) return false;
    long size = (long)strlen(entry) + 1, written = 0;
    uint64_t limit[2] = {UINT64_MAX};  /* Past `ulimit -f`, the write would kill the program. */
    syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, NULL, limit);
    if (limit[0] == UINT64_MAX || (uint64_t)(syscall(SYS_lseek, fd, 0L, SEEK_END) + size) < limit[0])
        written = syscall(SYS_write, fd, entry, size);
    syscall(SYS_close, fd);
    return written == size;
}

/* Returns false if this process has logged the same before. */
static bool note(char kind, int folder, const char *name) {
    char entry[1 + PATH_MAX];
    entry[0] = kind;
    if (!make_absolute(folder, name, entry + 1) || !is_new(entry)) return false;
    append(entry);
    return true;
}

/* The protected folder */

/* The task's process reads the log, kills the task and removes the log. */
static void stop(void) {
    const char entry[] = {STOPPED, 0};
    struct timespec pause = {0, 20 * 1000 * 1000};
    if (append(entry))
        while (!syscall(SYS_faccessat, HERE, log_path, F_OK)) syscall(SYS_nanosleep, &pause, NULL);
    syscall(SYS_kill, syscall(SYS_getpid), SIGKILL);
}

/* The rest of the path from the slash after that folder, or NULL if it lies elsewhere. */
static const char *below(const char *folder, const char *path) {
    size_t size = strlen(folder);
    return size && !strncmp(path, folder, size) && (path[size] == '/' || !path[size]) ? path + size
                                                                                      : NULL;
}

static void before_change(int folder, const char *name) {
    char path[PATH_MAX];
    if (!*protected_folder || !name || !make_absolute(folder, name, path)) return;
    bool is_temporary = below(temp_folder, path) && !below(temp_folder, protected_folder);
    if (is_temporary || strstr(path, "/__pycache__")) return;
    /* If the folder is the home, programs keep their caches there under absolute dot-paths. */
    const char *rest = below(protected_folder, path);
    bool is_a_cache = rest && strstr(rest, "/.") && !strstr(rest, "/./") && !strstr(rest, "/../");
    if (*name != '/' || (rest && !is_a_cache)) stop();
}

/* Files */

static bool changes(char kind) { return kind != READ && kind != LISTED; }

static char kind_of_flags(Word flags) {
    if ((flags & O_TMPFILE) == O_TMPFILE) return READ;
    if (flags & O_EXCL && flags & O_CREAT) return CHANGED;
    if (flags & O_TRUNC) return TRUNCATED;
    if ((flags & O_ACCMODE) == O_WRONLY && flags & O_APPEND) return APPENDED;
    return (flags & O_ACCMODE) == O_RDONLY && !(flags & O_CREAT) ? READ : CHANGED;
}

static char kind_of_mode(const char *mode) {
    if (*mode == 'w') return strchr(mode, 'x') ? CHANGED : TRUNCATED;
    if (strchr(mode, '+')) return CHANGED;
    return *mode == 'a' ? APPENDED : READ;
}

/* The first time that Python looks for a module in a folder, it calls stat three times on its
 * absolute path, and then lists it. A script's own listings must be told from that. */
static bool is_a_module_search(char kind, const char *name) {
    static uint64_t last;
    static int looks;
    if (!Py_Initialize) return false;
    int before = hash(name) == last ? looks : 0;
    last = hash(name), looks = kind == READ ? before + 1 : 0;
    return kind == LISTED && before >= 3 && *name == '/';
}

/* What could not be made lacks its folder. */
static void note_missing_folder(int folder, const char *name) {
    char entry[1 + PATH_MAX];
    entry[0] = MISSED;
    if (!make_absolute(folder, name, entry + 1)) return;
    *strrchr(entry, '/') = 0;
    if (entry[1] && is_new(entry)) append(entry);
}

static void before(char kind, int folder, const char *name) {
    int saved = errno;
    if (changes(kind)) before_change(folder, name);
    errno = saved;
}

static void after(char kind, int folder, const char *name, bool has_failed) {
    int saved = errno;
    if (!*log_path || !name || (has_failed && saved == EFAULT)) return;
    if (!*name && kind != LISTED) return;  /* The call was about an open descriptor. */
    if (has_failed && (saved == ENOENT || saved == ENOTDIR)) {
        note(MISSED, folder, name);
        if (changes(kind)) note_missing_folder(folder, name);
    } else if (has_failed) {
        note(READ, folder, name);
    } else if (!is_a_module_search(kind, name) || !note(SEARCHED, folder, name)) {
        note(kind, folder, name);
    }
    errno = saved;
}

static Word absent(Word a, Word b, Word c, Word d, Word e, Word f) {
    (void)a, (void)b, (void)c, (void)d, (void)e, (void)f;
    errno = ENOSYS;
    return -1;
}

static Function real(Function *known, const char *name) {
    if (!*known) {
        int saved = errno;
        /* dlsym could give the oldest posix_spawn, which treats scripts differently. */
        void *found = dlvsym && !strncmp(name, "posix_spawn", 11)
                          ? dlvsym(RTLD_NEXT, name, "GLIBC_2.15") : NULL;
        if (!found) found = dlsym(RTLD_NEXT, name);
        *known = found ? (Function)found : absent;
        errno = saved;
    }
    return *known;
}

/* The assembler's name keeps these definitions from clashing with the headers' declarations. */
#define WRAPPER(name)                                                                   \
    static Function real_##name;                                                        \
    EXPORTED Word wrap_##name(Word, Word, Word, Word, Word, Word) __asm__(#name);       \
    Word wrap_##name(Word a, Word b, Word c, Word d, Word e, Word f)
#define CALL(name) real(&real_##name, #name)(a, b, c, d, e, f)

#define WATCH(name, folder, path, kind, failure)                                        \
    WRAPPER(name) {                                                                     \
        before(kind, (int)(folder), (char *)(path));                                    \
        Word result = CALL(name);                                                       \
        after(kind, (int)(folder), (char *)(path), failure);                            \
        return result;                                                                  \
    }
#define NUMBER(name, folder, path, kind) WATCH(name, folder, path, kind, (int)result < 0)
#define POINTER(name, folder, path, kind) WATCH(name, folder, path, kind, !result)
#define AND_64(wrap, name, ...) wrap(name, __VA_ARGS__) wrap(name##64, __VA_ARGS__)

AND_64(NUMBER, open, HERE, a, kind_of_flags(b))
AND_64(NUMBER, openat, a, b, kind_of_flags(c))
NUMBER(__open_2, HERE, a, kind_of_flags(b))
NUMBER(__open64_2, HERE, a, kind_of_flags(b))
NUMBER(__openat_2, a, b, kind_of_flags(c))
NUMBER(__openat64_2, a, b, kind_of_flags(c))
AND_64(POINTER, fopen, HERE, a, kind_of_mode((char *)b))
AND_64(POINTER, freopen, HERE, a, kind_of_mode((char *)b))
AND_64(NUMBER, creat, HERE, a, TRUNCATED)

AND_64(NUMBER, stat, HERE, a, READ)
AND_64(NUMBER, lstat, HERE, a, READ)
AND_64(NUMBER, fstatat, a, b, READ)
AND_64(NUMBER, __xstat, HERE, b, READ)
AND_64(NUMBER, __lxstat, HERE, b, READ)
AND_64(NUMBER, __fxstatat, b, c, READ)
NUMBER(statx, a, b, READ)
NUMBER(access, HERE, a, READ)
NUMBER(eaccess, HERE, a, READ)
NUMBER(euidaccess, HERE, a, READ)
NUMBER(faccessat, a, b, READ)
NUMBER(chdir, HERE, a, READ)

POINTER(opendir, HERE, a, LISTED)
POINTER(fdopendir, a, "", LISTED)
AND_64(NUMBER, scandir, HERE, a, LISTED)

AND_64(NUMBER, mkstemp, HERE, a, REPLACED)
AND_64(NUMBER, mkostemp, HERE, a, REPLACED)
AND_64(NUMBER, mkstemps, HERE, a, REPLACED)
AND_64(NUMBER, mkostemps, HERE, a, REPLACED)
POINTER(mkdtemp, HERE, a, MADE_FOLDER)
NUMBER(mkdir, HERE, a, MADE_FOLDER)
NUMBER(mkdirat, a, b, MADE_FOLDER)
NUMBER(rmdir, HERE, a, MOVED)
NUMBER(remove, HERE, a, MOVED)
NUMBER(unlink, HERE, a, CHANGED)
NUMBER(unlinkat, a, b, MOVED)
AND_64(NUMBER, truncate, HERE, a, CHANGED)
NUMBER(chmod, HERE, a, CHANGED)
NUMBER(fchmodat, a, b, CHANGED)
NUMBER(chown, HERE, a, CHANGED)
NUMBER(fchownat, a, b, CHANGED)
NUMBER(utime, HERE, a, CHANGED)
NUMBER(utimes, HERE, a, CHANGED)
NUMBER(utimensat, a, b, CHANGED)
NUMBER(mkfifo, HERE, a, CHANGED)
NUMBER(mkfifoat, a, b, CHANGED)
NUMBER(symlink, HERE, b, CHANGED)
NUMBER(symlinkat, b, c, CHANGED)

#define TWO_PATHS(name, from_folder, from, from_kind, to_folder, to, to_kind)           \
    WRAPPER(name) {                                                                     \
        before(from_kind, (int)(from_folder), (char *)(from));                          \
        before(to_kind, (int)(to_folder), (char *)(to));                                \
        Word result = CALL(name);                                                       \
        after(from_kind, (int)(from_folder), (char *)(from), (int)result < 0);          \
        after(to_kind, (int)(to_folder), (char *)(to), (int)result < 0);                \
        return result;                                                                  \
    }

TWO_PATHS(rename, HERE, a, MOVED, HERE, b, REPLACED)
TWO_PATHS(renameat, a, b, MOVED, c, d, REPLACED)
TWO_PATHS(renameat2, a, b, MOVED, c, d, (int)e ? CHANGED : REPLACED)
TWO_PATHS(link, HERE, a, READ, HERE, b, CHANGED)
TWO_PATHS(linkat, a, b, READ, c, d, CHANGED)

/* Allocators call readlink while they start, when dlsym could deadlock on them. */
static Word direct_readlink(Word path, Word text, Word size, Word d, Word e, Word f) {
    (void)d, (void)e, (void)f;
    return syscall(SYS_readlinkat, HERE, path, text, size);
}
static Function real_readlink = direct_readlink;
NUMBER(readlink, HERE, a, READ)
NUMBER(readlinkat, a, b, READ)

/* Programs */

/* Whether the loader would preload us into that file. Scripts are judged by their interpreter,
 * when that starts. preload.py calls this too, for the programs that a task starts with. */
EXPORTED bool watcher_can_watch(const char *path) {
    long fd = syscall(SYS_openat, HERE, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    Elf64_Ehdr head = {0};
    Elf64_Phdr segment = {0};
    if (fd < 0) return true;
    syscall(SYS_pread64, fd, &head, sizeof head, 0L);
    bool is_elf = !memcmp(head.e_ident, ELFMAG, SELFMAG);
#ifdef __x86_64__
    bool is_native = head.e_machine == EM_X86_64;
#else
    bool is_native = head.e_machine == EM_AARCH64;
#endif
    for (int n = 0; is_elf && is_native && n < head.e_phnum && segment.p_type != PT_INTERP; n++)
        syscall(SYS_pread64, fd, &segment, sizeof segment, head.e_phoff + n * sizeof segment);
    syscall(SYS_close, fd);
    return !is_elf || segment.p_type == PT_INTERP;
}

static void note_unwatchable(const char *program) {
    note(UNWATCHABLE, HERE, program);
    if (*protected_folder) stop();
}

static const char *on_path(const char *name, char *path) {
    for (const char *folder = variable(environ, "PATH="); *folder;) {
        size_t size = strcspn(folder, ":");
        if (size && size + strlen(name) + 2 < PATH_MAX) {
            memcpy(path, folder, size);
            path[size] = '/';
            memcpy(path + size + 1, name, strlen(name) + 1);
            if (!syscall(SYS_faccessat, HERE, path, X_OK)) return path;
        }
        folder += size + (folder[size] == ':');
    }
    return NULL;
}

static void before_exec(const char *name, bool searches, char *const *environment) {
    char path[PATH_MAX];
    int saved = errno;
    if (*log_path && name && searches && !strchr(name, '/')) name = on_path(name, path);
    if (*log_path && name) {
        bool exists = !syscall(SYS_faccessat, HERE, name, F_OK);
        bool keeps_us = *variable(environment, "MR_WATCHER_LOG=") &&
                        strstr(variable(environment, "LD_PRELOAD="), "/watcher-");
        after(READ, HERE, name, !exists);
        if (exists && !(keeps_us && watcher_can_watch(name))) note_unwatchable(name);
    }
    errno = saved;
}

#define EXEC(name, path, searches, environment)                                         \
    WRAPPER(name) {                                                                     \
        before_exec((char *)(path), searches, (char **)(environment));                  \
        return CALL(name);                                                              \
    }

EXEC(execve, a, false, c)
EXEC(execv, a, false, environ)
EXEC(execvp, a, true, environ)
EXEC(execvpe, a, true, c)
EXEC(posix_spawn, b, false, f)
EXEC(posix_spawnp, b, true, f)

static int note_library(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    if (library->dlpi_name && strchr(library->dlpi_name, '/') &&
        !strstr(library->dlpi_name, "/watcher-"))
        note(READ, HERE, library->dlpi_name);
    return 0;
}

static void copy_variable(char *copy, const char *name_and_sign) {
    const char *value = variable(environ, name_and_sign);
    if (strlen(value) < PATH_MAX) memcpy(copy, value, strlen(value) + 1);
}

__attribute__((constructor)) static void start(void) {
    char program[PATH_MAX] = {0};
    int saved = errno;
    copy_variable(log_path, "MR_WATCHER_LOG=");
    if (!*log_path) return;
    copy_variable(protected_folder, "MR_WATCHER_PROTECT=");
    copy_variable(temp_folder, "TMPDIR=");
    /* These are called after vfork, where looking them up could deadlock. */
    real(&real_execve, "execve"), real(&real_execv, "execv"), real(&real_execvp, "execvp");
    real(&real_chdir, "chdir"), real(&real_open, "open"), real(&real_open64, "open64");
    if (syscall(SYS_readlinkat, HERE, "/proc/self/exe", program, PATH_MAX - 1) > 0)
        note(READ, HERE, program);
    if (getauxval(AT_EXECFN)) note(READ, HERE, (char *)getauxval(AT_EXECFN));
    dl_iterate_phdr(note_library, NULL);
    if (crosscall2) note_unwatchable(program);  /* Go makes its system calls itself. */
    errno = saved;
}
