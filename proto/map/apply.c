#include "proto/map/apply.h"

#include <string.h>

#include "proto/map/secrets.h"
#include "proto/map/undo.h"
#include "proto/util/bitset.h"

struct recording {
    const struct application *application;
    const struct env *before;
    struct buffer record;
    struct secrets secrets;
    bool knows_secrets;
    bool for_command; /* all is to be taken back for a launcher, but no secret is kept for it */
};

static bool is_read(const struct application *application, const char *name)
{
    for (size_t i = 0; i < application->count; i++)
        if (map_reads(application->maps[i], name))
            return true;
    return false;
}

static bool is_secret(struct recording *recording, const char *name)
{
    const struct application *application = recording->application;
    for (size_t i = 0; !recording->knows_secrets && i < 2 * application->count; i++)
        secrets_collect(&recording->secrets, application->maps[i % application->count]);
    recording->knows_secrets = true;
    return secrets_judge(&recording->secrets, name, env_get(recording->before, name)) >=
           (recording->for_command ? SECRECY_GUESSED : SECRECY_DECLARED);
}

/* An old value that can't matter is left out, so that what --unset or --clean removed is gone. */
static void note_change(void *arg, const struct map_change *change)
{
    struct recording *recording = arg;
    if (!change->rule || (change->settled && !recording->for_command &&
                          !is_read(recording->application, change->name)))
        return;
    const char *before = env_get(recording->before, change->name);
    if (before && change->value ? strcmp(before, change->value) == 0 : before == change->value)
        return;
    undo_note(&recording->record,
              &(struct undo_change){.name = change->name,
                                    .before = before,
                                    .after = change->value,
                                    .separator = change->separator,
                                    .kept = change->kept,
                                    .secret = before && is_secret(recording, change->name)});
}

static void note_scope(void *arg, size_t scope)
{
    struct buffer *bits = ((struct recording *)arg)->application->matched_scopes;
    bitset_add(bits, scope);
}

static struct env *finish(struct recording *recording, struct env *after, struct error *error)
{
    if (after)
        undo_store(after, undo_label(recording->application->id).text, &recording->record);
    if (after && recording->record.failed) {
        error_no_memory(error);
        env_destroy(after);
        after = NULL;
    }
    buffer_release(&recording->record);
    secrets_release(&recording->secrets);
    return after;
}

struct env *map_apply(const struct application *application, const struct facts *facts,
                      const struct env *before, struct error *error)
{
    struct recording recording = {.application = application, .before = before};
    struct map_observer observer = {note_change, note_scope, &recording};
    const struct map *map = application->maps[application->which];
    return finish(&recording, map_eval(map, facts, before, &observer, error), error);
}

struct env *map_apply_common(const struct application *application, const struct env *before,
                             bool *left_out, struct error *error)
{
    struct recording recording = {
        .application = application, .before = before, .for_command = true};
    struct map_observer observer = {.changed = note_change, .arg = &recording};
    const struct map *map = application->maps[application->which];
    struct env *after = map_eval_common(map, before, &observer, left_out, error);
    if (after)
        undo_mark_command(after, application->id);
    return finish(&recording, after, error);
}
