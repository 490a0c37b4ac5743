#include "proto/util/preload.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    HEAD_BYTES = 2048,    /* holds an ELF file's program headers, or a "#!" line */
    MAX_INTERPRETERS = 4, /* as in the kernel */
    ADDED_ENTRIES = 5,    /* two of LD_AUDIT, the mark, LD_PRELOAD, and the NULL */
    ADDED_NAME_BYTES = 96,
};

/* The linker puts it at the start of whatever this is linked into. */
extern const ElfW(Ehdr) __ehdr_start; /* NOLINT: its name is the linker's */

union head {
    ElfW(Ehdr) elf;
    char text[HEAD_BYTES + 1];
};

static bool ends_with(const char *text, size_t length, const char *end)
{
    return length >= strlen(end) && memcmp(text + length - strlen(end), end, strlen(end)) == 0;
}

bool preload_is_shim(const char *path, size_t length)
{
    return ends_with(path, length, "/" PRELOAD_SHIM);
}

static bool sets(const char *entry, const char *name)
{
    return *entry == *name && strncmp(entry, name, strlen(name)) == 0 && entry[strlen(name)] == '=';
}

char *preload_get(char *const *envp, const char *name)
{
    for (; envp && *envp; envp++)
        if (sets(*envp, name))
            return *envp + strlen(name) + 1;
    return NULL;
}

bool preload_is_on(char *const *envp)
{
    const char *list = preload_get(envp, "LD_AUDIT");
    for (; list && *list; list += *list == ':') {
        size_t length = strcspn(list, ":");
        if (preload_is_shim(list, length))
            return true;
        list += length;
    }
    return false;
}

/* The loader ignores our variables in a program that changes ids, and would leave the rest. The
 * system call is made directly because glibc has had a function of this name only since 2.33. */
static bool changes_ids(int fd)
{
    struct stat status;
    if (syscall(SYS_fstat, fd, &status) < 0)
        return false;
    return ((status.st_mode & S_ISUID) && status.st_uid != getuid()) ||
           ((status.st_mode & S_ISGID) && status.st_gid != getgid());
}

static bool names_glibc_loader(int fd, const ElfW(Phdr) * segment)
{
    char path[PATH_MAX];
    ssize_t size = pread(fd, path, segment->p_filesz < PATH_MAX ? segment->p_filesz : PATH_MAX - 1,
                         (off_t)segment->p_offset);
    path[size > 0 ? size : 0] = '\0';
    return strstr(path, "/ld-linux") || strstr(path, "/ld64.so") || strstr(path, "/ld.so");
}

static enum preload_way way_of_elf(int fd, const union head *head, size_t size)
{
    if (head->elf.e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
        head->elf.e_machine != __ehdr_start.e_machine || changes_ids(fd))
        return PRELOAD_NONE;
    ElfW(Phdr) segment;
    size_t at = head->elf.e_phoff;
    for (size_t i = 0; i < head->elf.e_phnum && at <= size - sizeof segment; i++) {
        memcpy(&segment, head->text + at, sizeof segment);
        if (segment.p_type == PT_INTERP)
            return names_glibc_loader(fd, &segment) ? PRELOAD_DIRECT : PRELOAD_AUDIT;
        at += sizeof segment;
    }
    return PRELOAD_AUDIT;
}

/* Our own programs get what a static one gets, however they were linked, and see to the rest
 * themselves. A daemon serves other jobs too, so it gets nothing. */
static void read_name(struct preload_target *target, int fd)
{
    char link[32];
    char real[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, real, sizeof real - 1);
    if (length <= 0)
        return;
    real[length] = '\0';
    const char *slash = strrchr(real, '/');
    snprintf(target->name, sizeof target->name, "%.*s", NAME_MAX, slash ? slash + 1 : real);
    if (ends_with(real, (size_t)length, "/bin/rankenvd"))
        target->way = PRELOAD_NONE;
    else if (ends_with(real, (size_t)length, "/bin/rankenv") || strstr(real, "/libexec/rankenv/"))
        target->way = PRELOAD_AUDIT;
    /* Its tools are static, but run the program in their own process, by glibc's loader. The second
     * libc that LD_AUDIT brings would fill their reports with errors. */
    else if (target->way == PRELOAD_AUDIT && strstr(real, "/valgrind/") &&
             ends_with(real, (size_t)length, "-linux"))
        target->way = PRELOAD_DIRECT;
}

/* Returns the interpreter, in `head`, if the file is a script. */
static const char *inspect_file(struct preload_target *target, int fd, union head *head)
{
    ssize_t size = pread(fd, head->text, HEAD_BYTES, 0);
    head->text[size > 0 ? size : 0] = '\0';
    if (size >= (ssize_t)sizeof head->elf && memcmp(head->text, ELFMAG, SELFMAG) == 0)
        target->way = way_of_elf(fd, head, (size_t)size);
    if (size < 2 || memcmp(head->text, "#!", 2) != 0)
        return NULL;
    char *interpreter = head->text + 2 + strspn(head->text + 2, " \t");
    interpreter[strcspn(interpreter, " \t\n")] = '\0';
    return interpreter;
}

void preload_inspect(struct preload_target *target, const char *path, const char *shim)
{
    union head head;
    int cause = errno;
    *target = (struct preload_target){.path = path, .way = PRELOAD_AUDIT};
    for (int depth = 0; path && depth <= MAX_INTERPRETERS; depth++) {
        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd < 0)
            break;
        path = inspect_file(target, fd, &head);
        if (depth == 0) {
            target->is_elf = strncmp(head.text, ELFMAG, SELFMAG) == 0;
            read_name(target, fd);
        }
        close(fd);
    }
    /* In a container, say. The loader would complain of it in every program. */
    if (access(shim, R_OK) < 0)
        target->way = PRELOAD_NONE;
    errno = cause;
}

static size_t count_entries(char *const *list)
{
    size_t count = 0;
    while (list && list[count])
        count++;
    return count;
}

static size_t list_size(const struct preload *preload)
{
    return (count_entries(preload->envp) + count_entries(preload->hidden) + ADDED_ENTRIES) *
           sizeof(char *);
}

size_t preload_size(const struct preload *preload)
{
    const char *audit = preload_get(preload->envp, "LD_AUDIT");
    const char *libraries = preload_get(preload->envp, "LD_PRELOAD");
    return list_size(preload) + 3 * (audit ? strlen(audit) : 0) +
           (libraries ? strlen(libraries) : 0) + 2 * strlen(preload->shim) +
           strlen(preload->target->path) + ADDED_NAME_BYTES;
}

struct builder {
    char **entry;
    char *text;
};

/* Adds NAME=FIRST:SECOND. Either value may be NULL; with neither, nothing is added. */
static void add(struct builder *out, const char *name, const char *first, const char *second)
{
    if (!first && !second)
        return;
    *out->entry++ = out->text;
    out->text = stpcpy(stpcpy(out->text, name), "=");
    out->text = stpcpy(out->text, first ? first : "");
    out->text = stpcpy(out->text, first && second ? ":" : "");
    out->text = stpcpy(out->text, second ? second : "") + 1;
}

/* The list without the shim, or NULL if that was all. */
static const char *keep_users_own(struct builder *out, const char *list)
{
    char *kept = out->text;
    for (; *list; list += *list == ':') {
        size_t length = strcspn(list, ":");
        if (!preload_is_shim(list, length)) {
            out->text = mempcpy(out->text, list, length);
            *out->text++ = ':';
        }
        list += length;
    }
    if (out->text == kept)
        return NULL;
    out->text[-1] = '\0';
    return kept;
}

char **preload_environment(const struct preload *preload, void *room)
{
    struct builder out = {room, (char *)room + list_size(preload)};
    enum preload_way way = preload->target->way;
    const char *users = preload_get(preload->envp, "LD_AUDIT");
    bool stays_visible = false;
    if (users && preload_is_on(preload->envp)) {
        stays_visible = !preload_get(preload->envp, PRELOAD_MARK) ||
                        preload_get(preload->envp, PRELOAD_VISIBLE);
        users = keep_users_own(&out, users);
    }

    for (char *const *entry = preload->envp; entry && *entry; entry++) {
        bool hidden = strncmp(*entry, PRELOAD_HIDDEN, strlen(PRELOAD_HIDDEN)) == 0;
        if (!sets(*entry, "LD_AUDIT") && !sets(*entry, PRELOAD_MARK) &&
            !sets(*entry, PRELOAD_VISIBLE) && !(hidden && way == PRELOAD_NONE))
            *out.entry++ = *entry;
    }
    add(&out, "LD_AUDIT", way == PRELOAD_AUDIT ? preload->shim : NULL, users);
    for (char *const *entry = preload->hidden; way != PRELOAD_NONE && entry && *entry; entry++)
        *out.entry++ = *entry;
    if (way != PRELOAD_NONE && stays_visible)
        add(&out, PRELOAD_VISIBLE, preload->shim, users);
    if (way != PRELOAD_NONE)
        add(&out, PRELOAD_MARK, preload->target->path, NULL);
    /* After the user's own, some of which insist on being first. */
    if (way == PRELOAD_DIRECT)
        add(&out, "LD_PRELOAD", preload_get(preload->envp, "LD_PRELOAD"), preload->shim);
    *out.entry = NULL;
    return room;
}
