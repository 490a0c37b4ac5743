/* The first folder that has the file wins, so a user can override the site, and the site can
 * override us. */
#include "proto/map/presets.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/buffer.h"
#include "proto/util/install.h"
#include "proto/util/text.h"

#define EXTENSION ".env"

struct preset_folders {
    const char *paths[3];
    size_t count;
};

int presets_filter(const struct dirent *entry)
{
    const char *extension = strrchr(entry->d_name, '.');
    return *entry->d_name != '.' && extension && strcmp(extension, EXTENSION) == 0;
}

/* Offers each preset of a folder as a suggestion, and adds it to the list in `all`. */
static void offer_folder(const char *folder, struct suggestion *nearest, struct buffer *all)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, presets_filter, alphasort);
    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name;
        name[strlen(name) - strlen(EXTENSION)] = '\0';
        text_suggest(nearest, name);
        buffer_format(all, "%s%s", all->size ? ", " : "", name);
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

static int refuse_unknown_preset(const struct preset_folders *folders, const char *name,
                                 struct error *error)
{
    struct suggestion nearest = {.typed = name};
    struct buffer all = {0};
    for (size_t i = 0; i < folders->count; i++)
        offer_folder(folders->paths[i], &nearest, &all);
    if (*nearest.hint)
        error_set(error, "unknown preset '%s'%s", name, nearest.hint);
    else
        error_set(error, "unknown preset '%.80s'; there are %s", name,
                  all.size ? buffer_text(&all) : "none installed");
    buffer_release(&all);
    return -1;
}

/* `own_folder` is the user's, or NULL. */
static int search_folders(const char *own_folder, const char *name, char path[PATH_MAX],
                          struct error *error)
{
    if (strchr(name, '/'))
        return error_set(error, "a preset has a plain name; read %.200s with --file", name);
    struct preset_folders folders = {0};
    char ours[PATH_MAX];
    struct error unused;
    if (own_folder)
        folders.paths[folders.count++] = own_folder;
    folders.paths[folders.count++] = SITE_CONFIG_FOLDER "/presets";
    if (install_path(INSTALL_PRESETS, ours, &unused) == 0)
        folders.paths[folders.count++] = ours;
    for (size_t i = 0; i < folders.count; i++) {
        int length = snprintf(path, PATH_MAX, "%s/%s" EXTENSION, folders.paths[i], name);
        if (length < PATH_MAX && access(path, F_OK) == 0)
            return 0;
    }
    return refuse_unknown_preset(&folders, name, error);
}

int presets_find_shared(const char *name, char path[PATH_MAX], struct error *error)
{
    return search_folders(NULL, name, path, error);
}

int presets_find_for_user(const char *name, char path[PATH_MAX], struct error *error)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    const char *home = getenv("HOME");
    char own[PATH_MAX] = "";
    if (config && *config == '/')
        snprintf(own, sizeof own, "%s/rankenv/presets", config);
    else if (home && *home)
        snprintf(own, sizeof own, "%s/.config/rankenv/presets", home);
    return search_folders(*own ? own : NULL, name, path, error);
}
