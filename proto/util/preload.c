/* This file is linked into the shim by itself, so it uses nothing else of proto/. */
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
    HEAD_BYTES = 2048,     /* holds an ELF file's program headers, or a "#!" line */
    MAX_INTERPRETERS = 4,  /* as in the kernel */
    ADDED_ENTRIES = 5,     /* two of LD_AUDIT, the mark, LD_PRELOAD, and the NULL */
    ADDED_NAME_BYTES = 96, /* for the names and separators of those entries */
};

/* Our own ELF header. The linker puts it at the start of whatever this file is linked into. */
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

static bool entry_has_name(const char *entry, const char *name)
{
    return *entry == *name && strncmp(entry, name, strlen(name)) == 0 && entry[strlen(name)] == '=';
}

char *preload_get(char *const *envp, const char *name)
{
    for (; envp && *envp; envp++)
        if (entry_has_name(*envp, name))
            return *envp + strlen(name) + 1;
    return NULL;
}

/* Moves past an element of a colon-separated list, and past its colon if it has one. */
static const char *skip_element(const char *list, size_t length)
{
    return list[length] == ':' ? list + length + 1 : list + length;
}

bool preload_is_on(char *const *envp)
{
    const char *list = preload_get(envp, "LD_AUDIT");
    while (list && *list) {
        size_t length = strcspn(list, ":");
        if (preload_is_shim(list, length))
            return true;
        list = skip_element(list, length);
    }
    return false;
}

/* The loader doesn't load the shim into a set-id program, so nothing would remove our other
 * variables there. The system call is made directly because glibc exports fstat only since 2.33. */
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
    size_t wanted = segment->p_filesz < PATH_MAX ? segment->p_filesz : PATH_MAX - 1;
    ssize_t size = pread(fd, path, wanted, (off_t)segment->p_offset);
    path[size > 0 ? size : 0] = '\0';
    return strstr(path, "/ld-linux") || strstr(path, "/ld64.so") || strstr(path, "/ld.so");
}

static enum preload_method method_for_elf(int fd, const union head *head, size_t size)
{
    if (head->elf.e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] ||
        head->elf.e_machine != __ehdr_start.e_machine)
        return PRELOAD_NONE;
    if (changes_ids(fd))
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

/* Fills in the file's real name, and corrects the method for the programs that are known by theirs.
 *
 * rankenvd serves other jobs too, so it gets no shim. Our other programs are treated as static
 * however they were linked, and pass the shim on themselves. Valgrind's tools are static, but run
 * the program in their own process by glibc's loader, and the second libc that LD_AUDIT brings
 * would fill their reports with errors. */
static void inspect_name(struct preload_target *target, int fd)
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
        target->method = PRELOAD_NONE;
    else if (ends_with(real, (size_t)length, "/bin/rankenv") || strstr(real, "/libexec/rankenv/"))
        target->method = PRELOAD_AUDIT;
    else if (target->method == PRELOAD_AUDIT && strstr(real, "/valgrind/") &&
             ends_with(real, (size_t)length, "-linux"))
        target->method = PRELOAD_DIRECT;
}

/* Returns the interpreter, in `head`, if the file is a script. */
static const char *inspect_file(struct preload_target *target, int fd, union head *head)
{
    ssize_t size = pread(fd, head->text, HEAD_BYTES, 0);
    head->text[size > 0 ? size : 0] = '\0';
    if (size >= (ssize_t)sizeof head->elf && memcmp(head->text, ELFMAG, SELFMAG) == 0)
        target->method = method_for_elf(fd, head, (size_t)size);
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
    *target = (struct preload_target){.path = path, .method = PRELOAD_AUDIT};
    for (int depth = 0; path && depth <= MAX_INTERPRETERS; depth++) {
        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        if (fd < 0)
            break;
        path = inspect_file(target, fd, &head);
        if (depth == 0) {
            target->is_elf = strncmp(head.text, ELFMAG, SELFMAG) == 0;
            inspect_name(target, fd);
        }
        close(fd);
    }
    /* The shim may be missing, as in a container. The loader would then complain in every program.
     */
    if (access(shim, R_OK) < 0)
        target->method = PRELOAD_NONE;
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
    /* The user's LD_AUDIT is written up to three times: filtered, and in two entries. */
    return list_size(preload) + 3 * (audit ? strlen(audit) : 0) +
           (libraries ? strlen(libraries) : 0) + 2 * strlen(preload->shim) +
           strlen(preload->target->path) + ADDED_NAME_BYTES;
}

/* Where the next pointer and the next text go. The room holds all pointers, and then all text. */
struct builder {
    char **entry;
    char *text;
};

/* Adds NAME=FIRST:SECOND. Either value may be NULL; with neither, nothing is added. */
static void add_entry(struct builder *out, const char *name, const char *first, const char *second)
{
    if (!first && !second)
        return;
    *out->entry++ = out->text;
    out->text = stpcpy(stpcpy(out->text, name), "=");
    out->text = stpcpy(out->text, first ? first : "");
    out->text = stpcpy(out->text, first && second ? ":" : "");
    out->text = stpcpy(out->text, second ? second : "") + 1;
}

/* Returns a copy of the list without the shim, or NULL if nothing else is in it. */
static const char *copy_without_shim(struct builder *out, const char *list)
{
    char *kept = out->text;
    while (*list) {
        size_t length = strcspn(list, ":");
        if (!preload_is_shim(list, length)) {
            out->text = mempcpy(out->text, list, length);
            *out->text++ = ':';
        }
        list = skip_element(list, length);
    }
    if (out->text == kept)
        return NULL;
    out->text[-1] = '\0';
    return kept;
}

/* Whether an entry of the old environment goes into the new one as it is. */
static bool is_passed_on(const char *entry, enum preload_method method)
{
    if (entry_has_name(entry, "LD_AUDIT") || entry_has_name(entry, PRELOAD_MARK) ||
        entry_has_name(entry, PRELOAD_VISIBLE))
        return false;
    /* With no shim, nothing would hide these from the program. */
    return method != PRELOAD_NONE || strncmp(entry, PRELOAD_HIDDEN, strlen(PRELOAD_HIDDEN)) != 0;
}

char **preload_environment(const struct preload *preload, void *room)
{
    struct builder out = {room, (char *)room + list_size(preload)};
    enum preload_method method = preload->target->method;
    const char *user_audit = preload_get(preload->envp, "LD_AUDIT");
    bool stays_visible = false;
    if (user_audit && preload_is_on(preload->envp)) {
        stays_visible = !preload_get(preload->envp, PRELOAD_MARK) ||
                        preload_get(preload->envp, PRELOAD_VISIBLE);
        user_audit = copy_without_shim(&out, user_audit);
    }

    for (char *const *entry = preload->envp; entry && *entry; entry++)
        if (is_passed_on(*entry, method))
            *out.entry++ = *entry;
    add_entry(&out, "LD_AUDIT", method == PRELOAD_AUDIT ? preload->shim : NULL, user_audit);
    if (method != PRELOAD_NONE) {
        for (char *const *entry = preload->hidden; entry && *entry; entry++)
            *out.entry++ = *entry;
        if (stays_visible)
            add_entry(&out, PRELOAD_VISIBLE, preload->shim, user_audit);
        add_entry(&out, PRELOAD_MARK, preload->target->path, NULL);
    }
    /* The shim goes after the user's own libraries, some of which insist on being first. */
    if (method == PRELOAD_DIRECT)
        add_entry(&out, "LD_PRELOAD", preload_get(preload->envp, "LD_PRELOAD"), preload->shim);
    *out.entry = NULL;
    return room;
}
