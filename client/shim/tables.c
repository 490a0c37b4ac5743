/* A tool of the build: prints, as C, what the shim must know of the launchers. The shim can't link
 * their structs, which would bring all of the client with them. */
#include <stdio.h>

#include "client/launchers/containers/container.h"

static void print_names(const char *const *names)
{
    for (; names && *names; names++)
        printf("    \"%s\",\n", *names);
}

static void print_watched(const struct exec_rule *rule)
{
    for (const char *const *name = rule->variables; name && *name; name++)
        printf("    {\"%s\", %s},\n", *name, rule->certain ? "true" : "false");
}

int main(void)
{
    const struct launcher *const *each;
    puts("#include \"client/launchers/shim.h\"\nconst char *const shim_programs[] = {");
    for (each = launchers; *each; each++)
        print_names((*each)->programs);
    for (const struct container_runtime *const *runtime = container_runtimes; *runtime; runtime++)
        print_names((*runtime)->programs);
    puts("    NULL};\nconst struct shim_watched shim_watched[] = {");
    for (each = launchers; *each; each++)
        if ((*each)->exec.classify)
            print_watched(&(*each)->exec);
    puts("    {NULL, false}};\nconst char *const shim_in_process[] = {");
    for (each = launchers; *each; each++)
        print_names((const char *[]){(*each)->exec.in_process, NULL});
    return puts("    NULL};") < 0;
}
