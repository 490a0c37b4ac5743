/* Every launcher that has a backend is tried with the command that its backend composes, and needs
 * nothing in this file. Any other needs a row in `recipes`.
 *
 * Launchers are tried one at a time, because those of one family share session folders. */
#include "client/cli/doctor/launcher_check.h"

#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/interrupt.h"
#include "client/cli/doctor/timed_command.h"
#include "client/cli/launch/via.h"
#include "client/inject/publish.h"
#include "client/launchers/hooks.h"
#include "client/rpc/dvm.h"
#include "proto/map/reader.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

#define TRIAL_VARIABLE "DOCTOR_SAYS"
#define TRIAL_VALUE "the map came"
/* The sleep is there because Open MPI 5 may hang if its ranks exit at once. */
#define RANK_CODE "echo \"$" TRIAL_VARIABLE "\"; /bin/sleep 0.3"

enum {
    SUMMARY_SIZE = 400,   /* of what a failed launcher printed */
    MAX_OPEN_FOLDERS = 8, /* for nftw */
};

static char *rank_program[] = {"/bin/sh", "-c", RANK_CODE, NULL};

/* One launcher's test. */
struct trial {
    struct doctor *doctor;
    const char *program;
    char path[PATH_MAX];
    struct hosts hosts; /* two at most, with one slot each; none if doctor knows of no nodes */
    size_t ranks;       /* how many `command` starts */
    struct backend_command command;
    /* The launcher may have no hook, so that its ranks need rankenv exec. `command` then ends with
     * rank_program. */
    bool may_lack_hook;
    char scratch[PATH_MAX]; /* a folder to remove afterwards, or empty */
};

/* How to try a program. */
struct recipe {
    const char *program;
    /* Either the launcher whose backend composes the command, */
    const char *launcher;
    /* or a function that adds all that follows the program's name. It corrects `ranks`. */
    void (*add_arguments)(struct trial *trial, struct argv *argv);
    /* Returns what the program can't be tried without, or NULL if it is there. May be NULL. */
    const char *(*find_missing)(const struct doctor *doctor);
};

/* The programs that have been tried, by their real paths. One file often has several names. */
struct tried_programs {
    struct table by_path;
    struct arena arena;
};

/* For a launcher of which we assume only that it takes -n. */
static void add_generic_arguments(struct trial *trial, struct argv *argv)
{
    trial->may_lack_hook = true;
    trial->ranks = 1;
    argv_add_all(argv, (char *[]){"-n", "1", NULL});
    argv_add_all(argv, rank_program);
}

/* The DVM has nodes of its own, which need no open port. */
static void add_prun_arguments(struct trial *trial, struct argv *argv)
{
    trial->ranks = 2;
    argv_add_all(
        argv, (char *[]){"--bind-to", "none", "--map-by", "node:oversubscribe", "-n", "2", NULL});
    argv_add_all(argv, rank_program);
}

static void add_flux_arguments(struct trial *trial, struct argv *argv)
{
    trial->ranks = 1;
    argv_add_all(argv, (char *[]){"run", "-n1", NULL});
    argv_add_all(argv, rank_program);
}

static void add_torchrun_arguments(struct trial *trial, struct argv *argv)
{
    struct error unused;
    int lock;
    trial->ranks = 1;
    /* Its usual port may belong to a running job. */
    int port = local_reserve_port(&lock, &unused);
    if (port > 0) {
        argv_add(argv, "--master_port");
        argv_addf(argv, "%d", port);
        close(lock);
    }
    /* It never removes its logs. */
    text_copy(trial->scratch, sizeof trial->scratch, "/tmp/rankenv-doctor-XXXXXX");
    if (mkdtemp(trial->scratch))
        argv_add_all(argv, (char *[]){"--log_dir", trial->scratch, NULL});
    else
        *trial->scratch = '\0';
    /* Debian's torchrun fails unless it is told to redirect. */
    argv_add_all(argv, (char *[]){"--nproc_per_node=1", "--monitor_interval=0.1", "--redirects=1",
                                  "--tee=1", "--no_python", NULL});
    argv_add_all(argv, rank_program);
}

static void add_ssh_arguments(struct trial *trial, struct argv *argv)
{
    trial->ranks = 1;
    argv_add_all(argv, (char *[]){"-x", "-o", "BatchMode=yes", NULL});
    argv_add(argv, trial->hosts.items[trial->hosts.count - 1].name);
    argv_add(argv, RANK_CODE);
}

/* pdsh and clush spell these alike. */
static void add_hosts_and_code(const struct trial *trial, struct argv *argv)
{
    struct buffer list = {0};
    for (size_t i = 0; i < trial->hosts.count; i++)
        buffer_format(&list, "%s%s", i ? "," : "", trial->hosts.items[i].name);
    argv_add(argv, "-w");
    argv_add_buffer(argv, &list);
    argv_add(argv, RANK_CODE);
}

static void add_pdsh_arguments(struct trial *trial, struct argv *argv)
{
    argv_add_all(argv, (char *[]){"-S", "-R", "ssh", NULL});
    add_hosts_and_code(trial, argv);
}

static void add_clush_arguments(struct trial *trial, struct argv *argv)
{
    argv_add_all(argv, (char *[]){"--nostdin", "-S", NULL});
    add_hosts_and_code(trial, argv);
}

static const char *find_missing_dvm(const struct doctor *doctor)
{
    struct prrte_server server;
    return dvm_find(doctor->env, &server) ? NULL : "a running DVM";
}

/* Outside a Flux job, the system instance would queue the trial. */
static const char *find_missing_flux_job(const struct doctor *doctor)
{
    return env_get(doctor->env, "FLUX_URI") ? NULL : "a Flux job to run in";
}

/* Where a scheduler starts the ranks, ssh is often barred. */
static const char *find_missing_ssh_nodes(const struct doctor *doctor)
{
    const struct node_options *options = &doctor->node_options;
    bool by_plain_ssh = strcmp(node_options_starter(options), "ssh") == 0 && !options->ssh;
    return by_plain_ssh && doctor->healthy_nodes.count ? NULL : "nodes that were reached by ssh";
}

/* These are tried after the backends' programs. A row for one of those takes its place. */
static const struct recipe recipes[] = {
    {"prterun", .launcher = "prrte"},
    {"prun", .add_arguments = add_prun_arguments, .find_missing = find_missing_dvm},
    {"flux", .add_arguments = add_flux_arguments, .find_missing = find_missing_flux_job},
    /* Its backend always adds rankenv exec, and so can't show whether a plain jsrun works. */
    {"jsrun", .add_arguments = add_generic_arguments},
    {"aprun", .add_arguments = add_generic_arguments},
    {"torchrun", .add_arguments = add_torchrun_arguments},
    {"ssh", .add_arguments = add_ssh_arguments, .find_missing = find_missing_ssh_nodes},
    {"pdsh", .add_arguments = add_pdsh_arguments, .find_missing = find_missing_ssh_nodes},
    {"clush", .add_arguments = add_clush_arguments, .find_missing = find_missing_ssh_nodes},
};

static bool has_recipe(const char *program)
{
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        if (strcmp(recipes[i].program, program) == 0)
            return true;
    return false;
}

/* Whether several launchers have a program of this name, as they do of mpirun. */
static bool is_shared_name(const char *program)
{
    size_t count = 0;
    for (const struct launcher *const *each = launchers; *each; each++)
        if ((*each)->programs && text_is_one_of(program, (*each)->programs))
            count++;
    return count > 1;
}

static bool has_version_mark(const struct backend *backend, const char *version)
{
    for (const char *const *mark = backend->version_marks; mark && *mark; mark++)
        if (strstr(version, *mark))
            return true;
    return false;
}

/* Returns NULL if no backend knows the program's --version. */
static const struct backend *find_backend_by_version(const struct trial *trial)
{
    const struct backend *found = NULL;
    char *version =
        timed_command_ask_version(trial->path, trial->doctor->env, trial->doctor->limit_ms);
    for (const struct launcher *const *each = launchers; *each; each++) {
        const struct backend *backend = via_backend_of(*each);
        if (backend && has_version_mark(backend, version))
            found = backend;
    }
    free(version);
    return found;
}

/* Takes the first and the last, so that one is likely to be the head and the other is not. */
static void choose_hosts(struct trial *trial)
{
    struct error error;
    const struct hosts *healthy = &trial->doctor->healthy_nodes;
    if (healthy->count > 0)
        check_oom_status(hosts_add(&trial->hosts, healthy->items[0].name, 1, &error));
    if (healthy->count > 1)
        check_oom_status(
            hosts_add(&trial->hosts, healthy->items[healthy->count - 1].name, 1, &error));
    trial->ranks = healthy->count > 1 ? 2 : 1;
}

/* Has the backend compose a launch of one rank on each of the trial's hosts, or of one here. */
static int compose_by_backend(struct trial *trial, const struct backend *backend,
                              struct error *error)
{
    const char *here = trial->doctor->findings.host;
    struct host this_machine = {.name = hosts_name_is_valid(here) ? here : "localhost", .slots = 1};
    struct plan_app app = {.size = (uint32_t)trial->ranks, .argv = rank_program, .folder = "/"};
    /* The plan borrows all its parts, and so is not released. */
    struct plan plan = {.apps = &app,
                        .app_count = 1,
                        .size = app.size,
                        .hosts = trial->hosts,
                        .source = PLAN_NAMED_HOSTS,
                        .launcher_args = (char *[]){NULL}};
    if (!trial->hosts.count) {
        plan.source = PLAN_THIS_MACHINE;
        plan.hosts = (struct hosts){.items = &this_machine, .count = 1};
    } else if (env_get(trial->doctor->env, "SLURM_JOB_ID")) {
        /* Slurm may then sort the hosts as it likes. It doesn't matter which gets which rank. */
        plan.source = PLAN_ALLOCATION;
    }
    if (backend->adjust_trial)
        backend->adjust_trial(&plan);
    trial->ranks = plan.size;
    return backend_compose(backend, &plan, trial->path, trial->path, &trial->command, error);
}

static int compose_trial(struct trial *trial, const struct recipe *recipe, struct error *error)
{
    struct argv *argv = &trial->command.argv;
    if (recipe->add_arguments) {
        argv_add(argv, trial->path);
        recipe->add_arguments(trial, argv);
        return 0;
    }
    const struct backend *backend;
    if (is_shared_name(trial->program))
        backend = find_backend_by_version(trial);
    else
        backend = via_backend_of(launcher_named(recipe->launcher));
    if (backend)
        return compose_by_backend(trial, backend, error);
    argv_add(argv, trial->path);
    add_generic_arguments(trial, argv);
    return 0;
}

static void insert_rankenv_exec(struct trial *trial)
{
    struct error error;
    char path[PATH_MAX];
    struct argv *argv = &trial->command.argv;
    size_t program_at = argv->count - (COUNT_OF(rank_program) - 1);
    check_oom_status(install_path(INSTALL_CLI, path, &error));
    argv_insert(argv, program_at, path);
    argv_insert(argv, program_at + 1, "exec");
}

/* The caller releases `launch`. */
static void run_trial(const struct trial *trial, struct env *env, struct timed_command *launch)
{
    *launch = (struct timed_command){0};
    argv_init(&launch->argv, backend_command_words(&trial->command));
    launch->env = env;
    timed_command_run_all(launch, 1, trial->doctor->limit_ms);
}

/* Returns the map's last status, in the arena, or NULL if it couldn't be published or was lost. */
static const Wire__Status *run_trial_with_map(const struct trial *trial,
                                              struct timed_command *launch, struct arena *arena,
                                              struct error *error)
{
    static const char rules[] = TRIAL_VARIABLE "=" TRIAL_VALUE;
    struct map_handle handle;
    const Wire__Status *status = NULL;
    struct env *env = check_oom(env_copy(trial->doctor->env));
    struct map *map = check_oom(
        map_from_text("doctor", rules, strlen(rules), &(struct map_reader_options){0}, error));
    const Wire__Summary *summary =
        maps_publish(&handle.daemon, map, &(struct publication){.held = true}, env, arena, error);
    if (!summary)
        goto out;
    if (hooks_turn_on(env, summary->ticket, error) < 0)
        goto out;
    text_copy(handle.ticket, sizeof handle.ticket, summary->ticket);
    run_trial(trial, env, launch);
    status = maps_withdraw(&handle, arena, error);
out:
    daemon_close(&handle.daemon);
    map_destroy(map);
    env_destroy(env);
    return status;
}

static size_t count_printed_values(const struct timed_command *launch)
{
    size_t count = 0;
    const char *output = buffer_text(&launch->output);
    for (const char *at = strstr(output, TRIAL_VALUE); at; at = strstr(at + 1, TRIAL_VALUE))
        count++;
    return count;
}

static const Wire__Receipt *find_failed_receipt(const Wire__Status *status)
{
    for (size_t i = 0; i < status->n_launches; i++)
        for (size_t j = 0; j < status->launches[i]->n_receipts; j++)
            if (status->launches[i]->receipts[j]->outcome == WIRE__OUTCOME__FAILED)
                return status->launches[i]->receipts[j];
    return NULL;
}

static void report_success(const struct trial *trial, const Wire__Status *status, bool needed_exec)
{
    struct findings *findings = &trial->doctor->findings;
    struct buffer routes = {0};
    for (size_t i = 0; i < status->n_launches; i++) {
        for (size_t j = 0; j < status->launches[i]->n_receipts; j++) {
            const Wire__Receipt *receipt = status->launches[i]->receipts[j];
            if (receipt->outcome != WIRE__OUTCOME__TOOK)
                continue;
            buffer_format(&routes, "%s%s %s%s", routes.size ? " and " : "", receipt->host,
                          *receipt->transport ? "over " : "locally", receipt->transport);
            trial->doctor->used_pmix |= strcmp(receipt->transport, "pmix") == 0;
        }
    }
    if (needed_exec)
        findings_add(findings, FINDING_WARNING, "launcher",
                     "%s: a map reached %s, but only through rankenv exec; always write %s ... "
                     "rankenv exec ./app",
                     trial->path, buffer_text(&routes), trial->program);
    else
        findings_add(findings, FINDING_OK, "launcher", "%s: a map reached %s", trial->path,
                     buffer_text(&routes));
    buffer_release(&routes);
}

static void describe_failure(const struct trial *trial, const struct timed_command *launch,
                             char text[SUMMARY_SIZE])
{
    if (launch->end == TIMED_COMMAND_TIMED_OUT)
        snprintf(text, SUMMARY_SIZE, "no end within %" PRId64 " s", trial->doctor->limit_ms / 1000);
    else
        timed_command_summarise(launch, text, SUMMARY_SIZE);
}

/* A second launch, without a map, shows whether the fault is ours. */
static void report_failed_launch(const struct trial *trial, const struct timed_command *with_map)
{
    char failure[SUMMARY_SIZE];
    struct findings *findings = &trial->doctor->findings;
    struct timed_command without_map;
    run_trial(trial, trial->doctor->env, &without_map);
    if (timed_command_succeeded(&without_map)) {
        describe_failure(trial, with_map, failure);
        findings_add(findings, FINDING_FAILED, "launcher",
                     "%s works alone, but not with a map (%s); run rankenv doctor in a job or with "
                     "-H, to check the nodes that it uses",
                     trial->path, failure);
    } else {
        describe_failure(trial, &without_map, failure);
        findings_add(findings, FINDING_WARNING, "launcher",
                     "%s can't start a rank even without rankenv (%s); if you use it, run rankenv "
                     "doctor where it works, such as in a job",
                     trial->path, failure);
    }
    timed_command_release(&without_map);
}

static void report_trial(const struct trial *trial, const struct timed_command *launch,
                         const Wire__Status *status, bool needed_exec)
{
    struct findings *findings = &trial->doctor->findings;
    const Wire__Receipt *failed = find_failed_receipt(status);
    size_t printed = count_printed_values(launch);
    size_t reached = status->took < printed ? status->took : printed;
    if (failed)
        findings_add(findings, FINDING_FAILED, "launcher", "%s: a rank on %s got no map: %s",
                     trial->path, failed->host, failed->reason);
    else if (!timed_command_succeeded(launch))
        report_failed_launch(trial, launch);
    else if (reached < trial->ranks)
        findings_add(findings, FINDING_FAILED, "launcher",
                     "%s gave the map to %zu of %zu ranks; check that it keeps the environment, or "
                     "write %s ... rankenv exec --ticket \"$" TICKET_VARIABLE "\" ./app",
                     trial->path, reached, trial->ranks, trial->program);
    else
        report_success(trial, status, needed_exec);
}

/* Fails, and adds no finding, if the map couldn't be published or was lost. */
static int run_and_report_trial(struct trial *trial, struct error *error)
{
    struct arena arena = {0};
    struct timed_command launch = {0};
    const Wire__Status *status = run_trial_with_map(trial, &launch, &arena, error);
    bool no_hook_ran = status && !status->n_launches && timed_command_succeeded(&launch);
    bool needs_exec = no_hook_ran && trial->may_lack_hook;
    if (needs_exec) {
        timed_command_release(&launch);
        insert_rankenv_exec(trial);
        status = run_trial_with_map(trial, &launch, &arena, error);
    }
    if (status)
        report_trial(trial, &launch, status, needs_exec);
    timed_command_release(&launch);
    arena_release(&arena);
    return status ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    return remove(path);
}

/* Sets the trial's path and notes the program as tried. Returns false if it isn't in PATH, or has
 * been tried under any name. */
static bool claim_program(struct trial *trial, struct tried_programs *tried)
{
    struct error unused;
    char real[PATH_MAX];
    if (exec_find(trial->program, env_get(trial->doctor->env, "PATH"), trial->path, &unused) != 0)
        return false;
    if (!realpath(trial->path, real) || table_get(&tried->by_path, real))
        return false;
    char *key = check_oom(arena_strdup(&tried->arena, real));
    check_oom_status(table_put(&tried->by_path, key, key));
    return true;
}

static void try_recipe(struct doctor *doctor, const struct recipe *recipe,
                       struct tried_programs *tried)
{
    struct error error;
    struct trial trial = {.doctor = doctor, .program = recipe->program};
    if (interrupt_is_pending())
        return;
    if (!claim_program(&trial, tried))
        return;
    const char *missing = recipe->find_missing ? recipe->find_missing(doctor) : NULL;
    if (missing) {
        findings_add(&doctor->findings, FINDING_SKIPPED, "launcher", "%s needs %s", trial.path,
                     missing);
        return;
    }

    choose_hosts(&trial);
    int result = compose_trial(&trial, recipe, &error);
    if (result == 0)
        result = run_and_report_trial(&trial, &error);
    if (result < 0)
        findings_add(&doctor->findings, FINDING_FAILED, "launcher", "%s: %s", trial.path,
                     error.text);
    if (*trial.scratch)
        nftw(trial.scratch, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    backend_command_release(&trial.command);
    hosts_release(&trial.hosts);
}

static void try_backend_program(struct doctor *doctor, const struct backend *backend,
                                const char *program, struct tried_programs *tried)
{
    if (!has_recipe(program))
        try_recipe(doctor, &(struct recipe){program, .launcher = backend->name}, tried);
}

void launcher_check_all(struct doctor *doctor)
{
    /* The ranks only echo, so they may run as root, and share CPUs with a job that is running. */
    static const char *const permissions[] = {
        "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "PRTE_ALLOW_RUN_AS_ROOT",
        "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM", "SLURM_OVERLAP"};
    struct tried_programs tried = {0};
    for (size_t i = 0; i < COUNT_OF(permissions); i++)
        env_set(doctor->env, permissions[i], "1");
    interrupt_defer();

    for (const struct launcher *const *each = launchers; *each; each++) {
        const struct backend *backend = via_backend_of(*each);
        if (!backend)
            continue;
        try_backend_program(doctor, backend, backend->program, &tried);
        for (const char *const *name = backend->other_programs; name && *name; name++)
            try_backend_program(doctor, backend, *name, &tried);
    }
    for (size_t i = 0; i < COUNT_OF(recipes); i++)
        try_recipe(doctor, &recipes[i], &tried);

    if (!tried.by_path.count)
        findings_add(&doctor->findings, FINDING_SKIPPED, "launcher",
                     "none is in PATH; load your MPI's module, or use rankenv launch");
    table_release(&tried.by_path);
    arena_release(&tried.arena);
}
