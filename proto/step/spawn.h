/* Builds a Spawn message from what a rank asks for, by PMIx, PMI-1 or PMI-2. Running out of memory
 * ends the process. */
#pragma once

#include "proto/step/message.h"
#include "proto/util/arena.h"
#include "proto/util/buffer.h"

/* Set `arena`, which gets the message and copies of all that is given, and zero the rest. */
struct spawn_builder {
    struct arena *arena;
    struct buffer apps;   /* of Step__SpawnApp * */
    struct buffer preput; /* of Step__Name * */
    Step__SpawnApp *app;  /* the latest, or NULL */
    struct buffer argv;   /* these two are its own */
    struct buffer changes;
};

void spawn_add_preput(struct spawn_builder *builder, const char *key, const char *value);
/* A size of 0 asks for a rank in every free slot. */
void spawn_begin_app(struct spawn_builder *builder, const char *program, uint32_t size);

/* These four are for the latest program. */
void spawn_add_argument(struct spawn_builder *builder, const char *word);
/* Returns false if `name` is NULL or no variable's. A NULL value is empty. */
bool spawn_add_change(struct spawn_builder *builder, Step__Change__Kind kind, const char *name,
                      const char *value, char separator);
/* The same for NAME=VALUE. */
bool spawn_add_setting(struct spawn_builder *builder, Step__Change__Kind kind, const char *setting);
/* Takes an info key of MPI_Comm_spawn. As MPI asks, it ignores a key that it doesn't know. Returns
 * false for a value that isn't served. */
bool spawn_set_option(struct spawn_builder *builder, const char *key, const char *value);

/* Returns the message, and leaves nothing to release but the arena. */
Step__Spawn *spawn_finish(struct spawn_builder *builder, uint32_t rank);
