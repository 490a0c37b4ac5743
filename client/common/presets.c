#include "client/common/presets.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/base/buffer.h"
#include "proto/base/install.h"
#include "proto/base/suggest.h"
#include "proto/base/text.h"

#define EXTENSION ".env"

struct folders {
    char paths[3][PATH_MAX];
    size_t count;
};

static void list_folders(struct folders *folders)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    const char *home = getenv("HOME");
    folders->count = 0;
    if (config && *config == '/')
        snprintf(folders->paths[folders->count++], PATH_MAX, "%s/rankenv/presets", config);
    else if (home && *home)
        snprintf(folders->paths[folders->count++], PATH_MAX, "%s/.config/rankenv/presets", home);
    text_copy(folders->paths[folders->count++], PATH_MAX, SITE_CONFIG_FOLDER "/presets");
    struct error unused;
    if (install_path(INSTALL_PRESETS, folders->paths[folders->count], &unused) == 0)
        folders->count++;
}

static void offer_folder(const char *folder, struct suggestion *nearest, struct buffer *all)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name;
        char *extension = strrchr(name, '.');
        if (*name != '.' && extension && strcmp(extension, EXTENSION) == 0) {
            *extension = '\0';
            suggest_offer(nearest, name);
            buffer_format(all, "%s%s", all->size ? ", " : "", name);
        }
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

static int refuse(const struct folders *folders, const char *name, struct error *error)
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

int presets_find(const char *name, char path[PATH_MAX], struct error *error)
{
    if (strchr(name, '/'))
        return error_set(error, "a preset has a plain name; read %.200s with --file", name);
    struct folders folders;
    list_folders(&folders);
    for (size_t i = 0; i < folders.count; i++)
        if (snprintf(path, PATH_MAX, "%s/%s" EXTENSION, folders.paths[i], name) < PATH_MAX &&
            access(path, F_OK) == 0)
            return 0;
    return refuse(&folders, name, error);
}
