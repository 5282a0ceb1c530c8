// The 15 steps of nf-core/rnaseq that book the most memory for the longest, and how they depend on each other.
// plan.json, which measure.py writes, has each step's request, and each sample's peak and wait.

include { STEP as FASTQC; STEP as TRIM; STEP as ALIGN; STEP as QUANTIFY_READS; STEP as QUANTIFY_ALIGNED } from './step'
include { STEP as SORT; STEP as MARK_DUPLICATES; STEP as QUALIMAP; STEP as COVERAGE; STEP as ASSEMBLE } from './step'
include { STEP as READ_DUPLICATION; STEP as READ_DISTRIBUTION; STEP as BAM_STAT } from './step'
include { STEP as JUNCTION_SATURATION; STEP as JUNCTION_ANNOTATION } from './step'

workflow {
    reads = Channel.fromList(0..<params.samples).map { sample -> [sample, file("reads/${sample}")] }

    FASTQC(reads)
    TRIM(reads)
    QUANTIFY_READS(TRIM.out)
    ALIGN(TRIM.out)
    QUANTIFY_ALIGNED(ALIGN.out)
    SORT(ALIGN.out)
    MARK_DUPLICATES(SORT.out)
    QUALIMAP(MARK_DUPLICATES.out)
    COVERAGE(MARK_DUPLICATES.out)
    READ_DUPLICATION(MARK_DUPLICATES.out)
    READ_DISTRIBUTION(MARK_DUPLICATES.out)
    JUNCTION_SATURATION(MARK_DUPLICATES.out)
    JUNCTION_ANNOTATION(MARK_DUPLICATES.out)
    ASSEMBLE(MARK_DUPLICATES.out)
    BAM_STAT(MARK_DUPLICATES.out)
}

workflow.onComplete {
    file('outcome.json').text = groovy.json.JsonOutput.toJson([
        makespan_seconds: workflow.duration.toMillis() / 1000,
        succeeded: workflow.stats.succeededCount,
        failed: workflow.stats.failedCount,
    ])
}
