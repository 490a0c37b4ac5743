/* A record in memory, and how to look up what one of its ranks had. It keeps the file's sharing of
 * variables, so a million ranks take a few dozen megabytes. It exits if memory runs out. */
#pragma once

#include <stdint.h>

#include "client/cli/shown_variable.h"
#include "proto/util/arena.h"
#include "proto/util/table.h"

#define RECORD_LAUNCH_OPTION(text)                                                                 \
    {                                                                                              \
        "--launch", NULL, "N", "only the record's Nth launch, from 1", .value = (text)             \
    }

/* Each name is held once, so two are equal if their pointers are. */
struct record_name {
    uint32_t number;
    char text[];
};

enum record_shift {
    RECORD_NO_SHIFT,
    RECORD_SHIFT_BY_RANK,
    RECORD_SHIFT_BY_ROW,
};

/* Any text but the name may be NULL. */
struct record_variable {
    const struct record_name *name;
    const char *value; /* NULL if it is unset, and a digest if it is secret */
    bool secret;
    const char *rule;
    struct map_origin origin;
    const char *scope;
    bool per_rank;
    const char *template_text;
    /* With a shift it has only a name, and stands for its node's variable with another number. */
    enum record_shift shift;
    size_t at;
};

struct record_entry {
    const struct record_variable *variable;
    uint32_t name;   /* the variable's, as its number */
    uint32_t column; /* among a rank's numbers, for a shift by row */
};

struct record_set {
    struct record_entry *entries; /* by name */
    size_t count;
    uint32_t columns;
};

struct record_launch {
    const char *id;
    const char *launcher;
    uint32_t size; /* 0 if it is unknown */
    uint32_t version;
    uint32_t set;
    size_t first_rank; /* its place in the record's ranks */
    size_t rank_count;
};

struct record_node {
    const char *host;
    uint32_t launch;
    int32_t rank; /* that its shifts count from */
    uint32_t set;
};

struct record_rank {
    uint32_t launch;
    int32_t rank; /* -1 if the launcher numbers none */
    uint32_t node;
    uint32_t set;
    uint32_t line;
    uint32_t first_number; /* its place in the record's numbers */
};

struct record {
    const char *path;
    const char *key; /* the name of the key of its digests */
    bool is_cut_off;

    /* Each of these buffers is an array, and is read through the functions below. */
    struct buffer names, variables, sets, launches, nodes, ranks, numbers;
    struct table names_by_text;
    struct arena arena;
};

/* These return 0 or -1. The record borrows `path`, and must be released in either case. */
int record_load(struct record *record, const char *path, struct error *error);
int record_parse(struct record *record, const char *path, const char *text, size_t size,
                 struct error *error);
void record_release(struct record *record);

size_t record_launch_count(const struct record *record);
const struct record_launch *record_launch_at(const struct record *record, size_t index);
/* Reads the text of --launch. Returns that launch's index, or -1. */
int64_t record_choose_launch(const struct record *record, const char *text, struct error *error);
/* The ranks are in the order of their launches, and then of their numbers. */
size_t record_rank_count(const struct record *record);
const struct record_rank *record_rank_at(const struct record *record, size_t index);
const struct record_node *record_node_of(const struct record *record,
                                         const struct record_rank *rank);
size_t record_set_count(const struct record *record);
const struct record_set *record_set_at(const struct record *record, size_t index);
size_t record_name_count(const struct record *record);
const struct record_name *record_name_at(const struct record *record, size_t index);
/* Returns NULL if no rank has had anything of this name. */
const struct record_name *record_find_name(const struct record *record, const char *text);

/* Returns what the rank had of this name, or NULL if nothing is said of it. *value gets the value,
 * which is the variable's own or else is in `scratch`. The result has no shift. */
const struct record_variable *record_look_up(const struct record *record,
                                             const struct record_rank *rank,
                                             const struct record_name *name, const char **value,
                                             struct buffer *scratch);
/* `variable` may be NULL. The result borrows from it and from `name` and `value`. */
struct shown_variable record_show(const struct record_variable *variable, const char *name,
                                  const char *value);
