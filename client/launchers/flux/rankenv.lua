-- The hook for Flux: a plugin that its job shell finds through FLUX_SHELL_RC_PATH. A plugin can
-- change a task's environment but not its command, so it asks rankenv-exec what to change.
-- client/launchers/flux/flux.h describes what the two say to each other.

local helper = debug.getinfo(1, "S").source:match("^@(.*)/[^/]*/[^/]*$") .. "/rankenv-exec"

-- A task's environment can't be listed. These are what the shell adds to the job's, and the names
-- that the map uses join them, in case another plugin has set one.
local per_task = {
    "FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE", "FLUX_JOB_ID", "FLUX_JOB_ID_PATH",
    "FLUX_JOB_NNODES", "FLUX_JOB_TMPDIR", "FLUX_URI", "TMPDIR", "PMI_RANK", "PMI_SIZE", "PMI_FD",
    "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "ROCR_VISIBLE_DEVICES",
    "LD_LIBRARY_PATH", "FLUX_PMI_LIBRARY_PATH",
}
local has_maps_names = false

local function quote(word)
    return "'" .. word:gsub("'", "'\\''") .. "'"
end

local function describe_task(command)
    local fields = {}
    local function add_number(number)
        fields[#fields + 1] = string.format("%d", number)
    end
    add_number(shell.info.rank)
    add_number(shell.info.size)
    add_number(shell.rankinfo.ntasks)
    for _, option in ipairs({ "cpu-affinity", "gpu-affinity" }) do
        fields[#fields + 1] = tostring(shell.options[option] or "on")
    end
    add_number(#command)
    for _, word in ipairs(command) do
        fields[#fields + 1] = word
    end
    local names = shell.getenv()
    for _, name in ipairs(per_task) do
        names[name] = true
    end
    for name in pairs(names) do
        local value = task.getenv(name)
        if value then
            fields[#fields + 1] = name .. "=" .. value
        end
    end
    return table.concat(fields, "\0") .. "\0"
end

-- Values go by a file that only the user can read, never by a command line.
local function ask_helper(flag, description)
    local path = os.tmpname()
    local file = assert(io.open(path, "wb"))
    assert(file:write(description))
    assert(file:close())
    local pipe = assert(io.popen("exec " .. quote(helper) .. " " .. flag .. " " .. quote(path)))
    local answer = pipe:read("*a")
    pipe:close()
    os.remove(path)
    return answer
end

-- Returns why the task must not start, or nil.
local function apply_changes(answer)
    local at = 1
    while true do
        local stop = answer:find("\0", at, true)
        if not stop then
            return "no answer from " .. helper .. "; install rankenv on every node"
        end
        local name, equals, value = answer:sub(at, stop - 1):match("^([^=]*)(=?)(.*)$")
        if name == "" then
            return value ~= "" and value or nil
        elseif equals == "" then
            task.unsetenv(name)
        elseif not task.setenv(name, value) then
            return "Flux can't set " .. name
        end
        at = stop + 1
    end
end

-- The brokers of a nested instance are no ranks, and must not pass their values on to all of theirs.
local function starts_instance(command)
    local broker = command[1]:match("[^/]*$") == "flux"
        and (command[2] == "broker" or command[2] == "start")
    return broker or shell.options.batch ~= nil
end

local function give_map()
    local command = shell.info.jobspec.tasks[1].command
    if starts_instance(command) then
        return
    end
    if not has_maps_names then
        has_maps_names = true
        for name in ask_helper("--flux-names", describe_task(command)):gmatch("[^\n]+") do
            per_task[#per_task + 1] = name
        end
    end
    local failure = apply_changes(ask_helper("--flux", describe_task(command)))
    if failure then
        shell.die("rankenv: " .. failure)
    end
end

plugin.register { name = "rankenv", handlers = { { topic = "task.init", fn = give_map } } }
