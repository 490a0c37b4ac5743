/* A SPANK plugin as Slurm 20.11's headers would have it, which no later release loads. */
const char plugin_name[] = "rankenv";
const char plugin_type[] = "spank";
const unsigned int plugin_version = 0x140b00;
const unsigned int spank_plugin_version = 1;
