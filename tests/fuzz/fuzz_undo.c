/* Four lines: a name, its old value, its new one, and a record from anywhere. A true record must
 * bring the old value back, and any other must do no harm. */
#include <stdlib.h>
#include <string.h>

#include "proto/map/undo.h"
#include "tests/fuzz/fuzz.h"

#define LABEL UNDO_PREFIX "fuzz"

static void check_round_trip(const char *name, const char *before, const char *after)
{
    struct buffer record = {0};
    struct env *env = env_create(NULL);
    undo_note(&record, &(struct undo_change){name, before, after, ":", before, false});
    undo_store(env, LABEL, &record);
    env_set(env, name, after);
    if (undo_revert(env, LABEL) < 0 || strcmp(env_get(env, name), before) != 0)
        abort();
    buffer_release(&record);
    env_destroy(env);
}

static void revert_arbitrary_record(const char *name, const char *value, const char *record)
{
    struct env *env = env_create(NULL);
    env_set(env, name, value);
    env_set(env, LABEL, record);
    undo_carry(env, UNDO_BY_SLURM, NULL);
    undo_revert_carried(env, LABEL);
    if (env_get(env, UNDO_BY_SLURM LABEL))
        abort();
    env_destroy(env);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    char *rest = text;
    const char *name = strsep(&rest, "\n");
    const char *before = strsep(&rest, "\n");
    const char *after = strsep(&rest, "\n");
    if (rest && *name && !strchr(name, '=') && !strstr(name, UNDO_PREFIX)) {
        check_round_trip(name, before, after);
        revert_arbitrary_record(name, after, rest);
    }
    free(text);
    return 0;
}
