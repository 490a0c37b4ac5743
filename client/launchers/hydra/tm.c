/* mpiexec -info lists the ways in which this build can start proxies, and its table of dynamic
 * symbols says whether tm_spawn comes from a shared library. */
#include "client/launchers/hydra/tm.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/hydra/syntax.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

#define TM_FUNCTION "tm_spawn"

enum {
    INFO_TIMEOUT_MS = 30 * 1000,
    MAX_INFO_BYTES = 1024 * 1024,
};

/* Whether Hydra would use TM if it has it. */
static bool prefers_tm(const struct argv *command, const struct env *env)
{
    const char *chosen = env_get(env, "HYDRA_LAUNCHER");
    if (!chosen)
        chosen = env_get(env, "HYDRA_BOOTSTRAP");
    for (struct command_app app = {0}; command_next_app(command, hydra_syntax, &app);) {
        for (size_t i = app.first; i < app.program; i += hydra_syntax(command->words + i)) {
            if (command_is_option(command->words[i], "launcher bootstrap"))
                chosen = command_value(command->words + i);
        }
    }
    return chosen ? strcmp(chosen, "pbs") == 0 : env_get(env, "PBS_NODEFILE") != NULL;
}

static bool read_at(int fd, void *into, size_t size, uint64_t offset)
{
    return pread(fd, into, size, (off_t)offset) == (ssize_t)size;
}

static bool table_imports_tm(int fd, const ElfW(Shdr) * symbols, const ElfW(Shdr) * names)
{
    ElfW(Sym) symbol;
    char name[sizeof TM_FUNCTION];
    for (uint64_t at = 0; at < symbols->sh_size; at += sizeof symbol) {
        if (!read_at(fd, &symbol, sizeof symbol, symbols->sh_offset + at))
            return false;
        if (symbol.st_shndx == SHN_UNDEF &&
            read_at(fd, name, sizeof name, names->sh_offset + symbol.st_name) &&
            memcmp(name, TM_FUNCTION, sizeof name) == 0)
            return true;
    }
    return false;
}

static bool file_imports_tm(int fd)
{
    ElfW(Ehdr) elf;
    ElfW(Shdr) section;
    ElfW(Shdr) names;
    if (!read_at(fd, &elf, sizeof elf, 0))
        return false;
    for (size_t i = 0; i < elf.e_shnum; i++) {
        if (!read_at(fd, &section, sizeof section, elf.e_shoff + i * sizeof section))
            return false;
        if (section.sh_type == SHT_DYNSYM)
            return read_at(fd, &names, sizeof names,
                           elf.e_shoff + section.sh_link * sizeof names) &&
                   table_imports_tm(fd, &section, &names);
    }
    return false;
}

static bool imports_tm(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool imports = file_imports_tm(fd);
    close(fd);
    return imports;
}

/* Intel MPI has no such line. It starts its proxies by an exec, under PBS too. */
static bool was_built_with_tm(const char *path, const struct env *env)
{
    struct error ignored;
    struct buffer info = {.cap = MAX_INFO_BYTES};
    struct buffer libraries = {0};
    const char *folders = env_get(env, "LD_LIBRARY_PATH");
    buffer_format(&libraries, "LD_LIBRARY_PATH=%s", folders ? folders : "");
    struct subprocess program = {.path = path,
                                 .argv = (char *[]){(char *)path, "-info", NULL},
                                 .envp = (char *[]){libraries.data, NULL}};
    subprocess_redirect(&program, STDIN_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_redirect(&program, STDERR_FILENO, SUBPROCESS_DEV_NULL);
    subprocess_capture(&program, INFO_TIMEOUT_MS, &info, &ignored);
    const char *line = strstr(buffer_text(&info), "Launchers available:");
    bool has_tm = line && memmem(line, strcspn(line, "\n"), " pbs", strlen(" pbs"));
    buffer_release(&libraries);
    buffer_release(&info);
    return has_tm;
}

int hydra_check_tm(const struct argv *command, const char *path, const struct env *env,
                   struct error *error)
{
    if (!prefers_tm(command, env) || imports_tm(path) || !was_built_with_tm(path, env))
        return 0;
    error_set(error, "%s has PBS's TM library linked in, and its ranks would start without the map",
              path);
    return error_set_hint(error, "add -launcher ssh, or -launcher rsh -launcher-exec pbs_tmrsh");
}
