/* Each rank prints the sum of all ranks plus one, and its cgroup. The last exits with the code that is given. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int own = rank + 1;
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    char line[4096], group[4096] = "";
    FILE *groups = fopen("/proc/self/cgroup", "r");
    while (groups && fgets(line, sizeof line, groups)) {
        if (strstr(line, ":memory:") || (strncmp(line, "0::", 3) == 0 && group[0] == '\0')) {
            strcpy(group, line);
        }
    }
    printf("rank %d of %d: sum %d in %s", rank, size, sum, group);
    MPI_Finalize();
    return argc > 1 && rank == size - 1 ? atoi(argv[1]) : 0;
}
