#!/bin/bash
# Stands in for PALS's `mpiexec -n RANKS COMMAND...`, on this machine. Ranks inherit the environment.
size=$2 ranks=() status=0
shift 2
for ((rank = 0; rank < size; rank++)); do
  PALS_APID=0f0e-$$ PALS_RANKID=$rank PALS_LOCAL_RANKID=$rank PALS_LOCAL_SIZE=$size PALS_NODEID=0 \
    PMI_RANK=$rank PMI_SIZE=$size PMI_LOCAL_RANK=$rank PMI_LOCAL_SIZE=$size "$@" &
  ranks+=($!)
done
for pid in "${ranks[@]}"; do wait "$pid" || status=$?; done
exit "$status"
