/* rankenv edit: a new version of a published map, from the user's editor. Text that was typed is
 * deleted only once it has become that version. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "client/rpc/maps.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

struct edit {
    struct map_handle map;
    uint32_t version;
    uint64_t files_key;
    struct buffer original;
    struct buffer typed;
    char *path;
    struct arena arena;
};

static const char *setting(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static int write_draft(struct edit *edit, struct error *error)
{
    const Wire__Contents *contents = maps_fetch(&edit->map, &edit->arena, error);
    struct map *map =
        contents ? map_decode(contents->rules.data, contents->rules.len, error) : NULL;
    int result = map ? map_to_text(map, &edit->original, error) : -1;
    edit->files_key = map ? map_files_key(map) : 0;
    map_destroy(map);
    daemon_close(&edit->map.daemon);
    if (result < 0)
        return -1;
    edit->version = contents->summary->version;
    edit->path = xasprintf("%s/rankenv-XXXXXX.env", setting("TMPDIR", "/tmp"));
    int fd = mkostemps(edit->path, (int)strlen(".env"), O_CLOEXEC);
    if (fd < 0)
        return error_set(error, "can't create %s: %m; set TMPDIR", edit->path);
    if (io_write_all(fd, edit->original.data, edit->original.size) < 0) {
        result = error_set(error, "can't write %s: %m; set TMPDIR", edit->path);
        unlink(edit->path);
    }
    close(fd);
    return result;
}

/* The editor's name is shell code by custom; the file's name never is. Ctrl-C and Ctrl-\ are the
 * editor's to interpret, so neither we nor the shell between us may die of them. */
static int run_editor(const char *path, struct error *error)
{
    const char *editor = setting("VISUAL", setting("EDITOR", "vi"));
    char *code = xasprintf("trap : INT QUIT; %s \"$1\"", editor);
    char *argv[] = {"sh", "-c", code, "sh", (char *)path, NULL};
    sigset_t keys;
    sigset_t usual;
    sigemptyset(&keys);
    sigaddset(&keys, SIGINT);
    sigaddset(&keys, SIGQUIT);
    sigprocmask(SIG_BLOCK, &keys, &usual);
    signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        sigprocmask(SIG_SETMASK, &usual, NULL);
        execv("/bin/sh", argv);
        _exit(EXIT_NOT_FOUND);
    }
    free(code);
    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
        return error_set(error, "can't run the editor: %m");
    while (sigtimedwait(&keys, NULL, &(struct timespec){0}) > 0)
        ;
    sigprocmask(SIG_SETMASK, &usual, NULL);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND)
        return error_set(error, "there is no editor called %s; set EDITOR", editor);
    return status == 0 ? 0 : error_set(error, "the editor, %s, failed", editor);
}

static int submit(struct edit *edit, struct error *error)
{
    struct map_reader_options options = options_for_reader();
    struct map *map =
        map_from_text(edit->path, buffer_text(&edit->typed), edit->typed.size, &options, error);
    if (map)
        map_set_files_key(map, edit->files_key);
    int result = map && maps_replace(&edit->map, map, edit->version, &edit->arena, error) ? 0 : -1;
    map_destroy(map);
    return result;
}

/* The reason is cut short if need be, never the way back to the text. */
static int offer_draft(const struct edit *edit, const char *name, struct error *error)
{
    struct buffer command = {0};
    bool ended = edit->map.daemon.cause == WIRE__CAUSE__NO_SUCH_MAP;
    buffer_add_text(&command, ended ? "publish" : "update --replace");
    if (name && !ended) {
        buffer_add_char(&command, ' ');
        text_shell_quote(&command, name);
    }
    buffer_add_text(&command, " -f ");
    text_shell_quote(&command, edit->path);
    error_set(error, "%.500s; %syour text is kept for: rankenv %s", error->text,
              ended ? "" : "the map is unchanged, and ", buffer_text(&command));
    buffer_release(&command);
    return -1;
}

static int edit_draft(struct edit *edit, const char *name, struct error *error)
{
    int result = run_editor(edit->path, error);
    edit->typed.cap = 8 * (size_t)MAP_MAX_BYTES;
    if (io_read_file(edit->path, &edit->typed) < 0)
        return error_set(error, "can't read %s: %m; the map is unchanged", edit->path);
    bool changed =
        edit->typed.size != edit->original.size ||
        memcmp(buffer_text(&edit->typed), buffer_text(&edit->original), edit->typed.size) != 0;
    if (result == 0 && changed)
        result = submit(edit, error);
    if (result < 0 && changed)
        return offer_draft(edit, name, error);
    unlink(edit->path);
    return result;
}

int verb_edit(char **args)
{
    struct error error;
    struct edit edit = {0};
    const struct command_spec command = {
        .verb = "edit",
        .usage = "[MAP]",
        .about = "Opens a published map in $VISUAL or $EDITOR, and makes what is saved its next\n"
                 "version. Launches that have begun keep theirs. MAP is a name or a ticket; by\n"
                 "default $RANKENV_TICKET.",
    };
    const char *name = operand_map(&command, args);
    bool done = maps_open(&edit.map, name, head_env(), &error) == 0 &&
                write_draft(&edit, &error) == 0 && edit_draft(&edit, name, &error) == 0;
    daemon_close(&edit.map.daemon);
    buffer_release(&edit.original);
    buffer_release(&edit.typed);
    arena_release(&edit.arena);
    free(edit.path);
    return done ? 0 : log_error("%s", error.text);
}
