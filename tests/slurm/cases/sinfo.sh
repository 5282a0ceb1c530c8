# shellcheck shell=bash disable=SC2016,SC2154
# What sinfo says of the partition and the nodes.

case_the_default_format() {
  run sinfo
  run sinfo -a -h
}

case_the_summary() {
  run sinfo -s
}

case_a_row_for_each_node() {
  run sinfo -N
  run sinfo -N -h -o '%N %c %m %T'
}

case_the_fields_that_tools_read() {
  run sinfo -a -o '%P %G %l %p %c %m'
  run sinfo -o %P
}

case_further_fields() {
  run sinfo -o '%R|%a|%D|%N|%t|%T|%C|%F|%f'
  run sinfo -o '%n %c'
}

case_widths_pad_cut_and_align() {
  run sinfo -o '[%12P][%.12P][%3N][%.6D][%.8m]'
}

case_partitions_nodes_and_states_filter() {
  run sinfo -h -o %N -p "$PARTITION"
  run sinfo -h -o %N -p other
  run sinfo -h -o %N -n node-2
  run sinfo -h -o %N -t idle
}

case_a_node_in_use_is_mixed_or_allocated() {
  start_job -c 1
  run sinfo
  run sinfo -N -o '%N %t %T %C'
  start_job -c 3
  run sinfo -N -o '%N %t %T %C'
}
