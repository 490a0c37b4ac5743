/* rankenv edit: makes a new version of a published map in the user's editor.
 *
 * The map's text goes into a temporary file, the draft. If the user has changed the draft and it
 * can't become the next version, the file is kept, and the error says how to use it. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "client/rpc/maps.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"
#include "proto/util/text.h"

/* A map's text is longer than its encoding, because of quoting. */
enum {
    MAX_DRAFT_BYTES = 8 * MAP_MAX_BYTES
};

struct edit {
    struct map_handle map;
    uint32_t version;   /* that the draft was made from */
    uint64_t files_key; /* carried over, so that publishing the same files still replaces the map */
    struct buffer original;
    struct buffer typed;
    char *path; /* of the draft */
    struct arena arena;
};

static const char *getenv_or(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static int fetch_text(struct edit *edit, struct error *error)
{
    const Wire__Contents *contents = maps_fetch(&edit->map, &edit->arena, error);
    /* The editor may stay open for longer than a daemon keeps an idle connection. */
    daemon_close(&edit->map.daemon);
    if (!contents)
        return -1;
    struct map *map = map_decode(contents->rules.data, contents->rules.len, error);
    if (!map)
        return -1;
    edit->version = contents->summary->version;
    edit->files_key = map_files_key(map);
    int result = map_to_text(map, &edit->original, error);
    map_destroy(map);
    return result;
}

static int write_draft(struct edit *edit, struct error *error)
{
    int result = 0;
    edit->path = xasprintf("%s/rankenv-XXXXXX.env", getenv_or("TMPDIR", "/tmp"));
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

/* By custom $EDITOR is shell code, but the file's name must never be read as code. Ctrl-C and
 * Ctrl-\ are the editor's to interpret, so neither we nor the shell between may die of them. */
static int run_editor(const char *path, struct error *error)
{
    const char *editor = getenv_or("VISUAL", getenv_or("EDITOR", "vi"));
    char *code = xasprintf("trap : INT QUIT; %s \"$1\"", editor);
    sigset_t keyboard;
    sigset_t old_mask;
    sigemptyset(&keyboard);
    sigaddset(&keyboard, SIGINT);
    sigaddset(&keyboard, SIGQUIT);
    sigprocmask(SIG_BLOCK, &keyboard, &old_mask);
    /* If SIGCHLD were ignored, a failed editor would look like a success. */
    signal(SIGCHLD, SIG_DFL);

    struct subprocess shell = {
        .path = "/bin/sh",
        .argv = (char *[]){"sh", "-c", code, "sh", (char *)path, NULL},
        .envp = environ,
        .signal_mask = &old_mask,
    };
    int status = -1;
    pid_t pid = subprocess_start(&shell, error);
    if (pid < 0)
        error_set(error, "can't run the editor: %m");
    else
        status = subprocess_wait(pid);
    free(code);

    /* Discard the signals from the keyboard before they are unblocked. */
    while (sigtimedwait(&keyboard, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &old_mask, NULL);
    if (status == EXIT_NOT_FOUND)
        return error_set(error, "there is no editor called %s; set EDITOR", editor);
    if (status > 0)
        return error_set(error, "the editor, %s, failed", editor);
    return status;
}

static int submit_draft(struct edit *edit, struct error *error)
{
    struct map_reader_options options = options_for_reader();
    struct map *map =
        map_from_text(edit->path, buffer_text(&edit->typed), edit->typed.size, &options, error);
    if (!map)
        return -1;
    map_set_files_key(map, edit->files_key);
    const Wire__Summary *summary =
        maps_replace(&edit->map, map, edit->version, &edit->arena, error);
    map_destroy(map);
    return summary ? 0 : -1;
}

/* Ends the error with the command that uses the draft. The cause is cut short to leave room. */
static int mention_kept_draft(const struct edit *edit, const char *name, struct error *error)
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

static bool draft_has_changed(const struct edit *edit)
{
    if (edit->typed.size != edit->original.size)
        return true;
    return memcmp(buffer_text(&edit->typed), buffer_text(&edit->original), edit->typed.size) != 0;
}

static int edit_draft(struct edit *edit, const char *name, struct error *error)
{
    bool editor_failed = run_editor(edit->path, error) < 0;
    edit->typed.cap = MAX_DRAFT_BYTES;
    if (io_read_file(edit->path, &edit->typed) < 0)
        return error_set(error, "can't read %s: %m; the map is unchanged", edit->path);
    if (!draft_has_changed(edit)) {
        unlink(edit->path);
        return editor_failed ? -1 : 0;
    }
    if (editor_failed)
        return mention_kept_draft(edit, name, error);
    if (submit_draft(edit, error) < 0)
        return mention_kept_draft(edit, name, error);
    unlink(edit->path);
    return 0;
}

static int edit_map(struct edit *edit, const char *name, struct error *error)
{
    if (maps_open(&edit->map, name, head_env(), error) < 0)
        return -1;
    if (fetch_text(edit, error) < 0)
        return -1;
    if (write_draft(edit, error) < 0)
        return -1;
    return edit_draft(edit, name, error);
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
    const char *name = options_read_map_name(&command, args);
    int result = edit_map(&edit, name, &error);
    daemon_close(&edit.map.daemon);
    buffer_release(&edit.original);
    buffer_release(&edit.typed);
    arena_release(&edit.arena);
    free(edit.path);
    return result < 0 ? log_error("%s", error.text) : 0;
}
