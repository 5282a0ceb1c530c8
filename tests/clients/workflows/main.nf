process SQUARE_NUMBER {
    tag "number ${number}"
    cpus 2

    input:
    val number

    output:
    path "${number}.square"

    script:
    """
    test \$SLURM_CPUS_PER_TASK = ${task.cpus}
    echo \$((${number} ** 2)) > ${number}.square
    """
}

process SUM_SQUARES {
    publishDir launchDir, mode: 'copy'

    input:
    path squares

    output:
    path 'sum'

    script:
    """
    awk '{ sum += \$1 } END { print sum }' ${squares} > sum
    """
}

process FAIL {
    script:
    """
    echo \$SLURM_JOB_ID > ${launchDir}/job-id
    echo the sample is bad >&2
    exit 3
    """
}

process LINGER {
    script:
    """
    cd ${launchDir}
    echo \$SLURM_JOB_ID \$\$ > started.tmp && mv started.tmp started && exec sleep 600
    """
}

workflow sum_squares {
    Channel.of(2, 3, 4) | SQUARE_NUMBER | collect | SUM_SQUARES
}

workflow fail {
    FAIL()
}

workflow linger {
    LINGER()
}
