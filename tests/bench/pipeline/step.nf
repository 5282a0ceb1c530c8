process STEP {
    tag "sample ${sample}"
    cpus { params.steps[task.process].cpus }
    memory { params.steps[task.process].requested_mib.MB }
    time { params.steps[task.process].limit_minutes.min }
    publishDir 'results', mode: 'copy'

    input:
    tuple val(sample), path(previous)

    output:
    tuple val(sample), path("${task.process}.${sample}")

    script:
    def plan = params.steps[task.process].tasks[sample]
    def name = "${task.process}.${sample}"
    """
    ${params.python} -I -S ${projectDir}/task.py ${previous} ${name} ${plan.peak_mib} ${plan.wait_seconds} ${launchDir}/tasks.log
    """
}
