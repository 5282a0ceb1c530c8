/* Each rank prints the sum of all ranks plus one, and its cgroup. The last exits with the code that is given. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Large messages travel by other means than small ones. */
#define COUNT (256 * 1024)
static int own[COUNT], sums[COUNT];

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    own[COUNT - 1] = rank + 1;
    MPI_Allreduce(own, sums, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);

    char line[4096], group[4096] = "";
    FILE *groups = fopen("/proc/self/cgroup", "r");
    while (groups && fgets(line, sizeof line, groups)) {
        if (strstr(line, ":memory:") || (strncmp(line, "0::", 3) == 0 && group[0] == '\0')) {
            strcpy(group, line);
        }
    }
    printf("rank %d of %d: sum %d in %s", rank, size, sums[COUNT - 1], group);
    MPI_Finalize();
    return argc > 1 && rank == size - 1 ? atoi(argv[1]) : 0;
}
