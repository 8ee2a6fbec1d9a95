# The experiment's graph. params.yaml decides which stages there are, so this file needs no edits.
# Run `geodiffusion run` or `dvc repro report`. A bare `dvc repro` also builds arms that are not listed.
stages:
  stamp:
    cmd: geodiffusion stage stamp
    always_changed: true
    outs: [artifacts/stamp]

  ingest:
    cmd: geodiffusion stage ingest
    params: [data]
    deps: [artifacts/stamp/code-ingest, artifacts/stamp/source-data]
    outs:
      - artifacts/ingest
      - artifacts/records/ingest.json
      - held_out.json: {cache: false, persist: true}   # Any split that ingest made. Git tracks it.

  encode:
    cmd: geodiffusion stage encode
    params: [generator.base, generator.released, generator.size]
    deps: [artifacts/stamp/code-encode, artifacts/stamp/source-generator, artifacts/ingest]
    outs: [artifacts/encode, artifacts/records/encode.json]

  split:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage split --budget ${item.budget} --draw ${item.draw}
    deps: [artifacts/stamp/code-split, artifacts/ingest]
    outs:
      - artifacts/real/data/${key}
      - artifacts/records/split-${key}.json

  finetune:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage finetune --arm subset --budget ${item.budget} --draw ${item.draw}
    params: [generator, finetune]
    deps:
      - artifacts/stamp/code-finetune
      - artifacts/stamp/source-generator
      - artifacts/ingest
      - artifacts/encode
      - artifacts/real/data/${key}
    outs:
      - artifacts/subset/generator/${key}
      - artifacts/records/finetune-subset-${key}.json

  # The full arm has one generator for all budgets.
  finetune_full:
    matrix:
      draw: ${draws}
    cmd: geodiffusion stage finetune --arm full --draw ${item.draw}
    params: [generator, finetune]
    deps: [artifacts/stamp/code-finetune, artifacts/stamp/source-generator, artifacts/ingest, artifacts/encode]
    outs:
      - artifacts/full/generator/${key}
      - artifacts/records/finetune-full-${key}.json

  sample:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage sample --arm subset --budget ${item.budget} --draw ${item.draw}
    params: [augment, layouts, sampler]
    deps:
      - artifacts/stamp/code-sample
      - artifacts/ingest
      - artifacts/real/data/${key}
      - artifacts/subset/generator/${key}
    outs:
      - artifacts/subset/data/${key}/shards
      - artifacts/records/sample-subset-${key}.json

  sample_full:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage sample --arm full --budget ${item.budget} --draw ${item.draw}
    params: [augment, layouts, sampler]
    deps:
      - artifacts/stamp/code-sample
      - artifacts/ingest
      - artifacts/real/data/${key}
      - artifacts/full/generator/${item.draw}
    outs:
      - artifacts/full/data/${key}/shards
      - artifacts/records/sample-full-${key}.json

  # There are none of these while audit.by is empty.
  audit:
    matrix:
      detector: ${audit.by}
      arm: [subset, full]
      budget: ${budgets}
      draw: ${draws}
    cmd: >-
      geodiffusion stage audit --detector ${item.detector} --arm ${item.arm}
      --budget ${item.budget} --draw ${item.draw} --seed ${seeds[0]}
    params: [audit.seen, audit.sure]
    deps:
      - artifacts/stamp/code-audit
      - artifacts/ingest
      - artifacts/real/data/${item.budget}-${item.draw}
      - artifacts/${item.arm}/data/${item.budget}-${item.draw}/shards
      - artifacts/real/detector/${item.detector}-${item.budget}-${item.draw}-${seeds[0]}
    outs:
      - artifacts/${item.arm}/data/${item.budget}-${item.draw}/audit
      - artifacts/records/audit-${key}-${seeds[0]}.json

  paste:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage paste --arm paste --budget ${item.budget} --draw ${item.draw}
    params: [paste]
    deps:
      - artifacts/stamp/code-paste
      - artifacts/ingest
      - artifacts/real/data/${key}
    outs:
      - artifacts/paste/data/${key}
      - artifacts/records/paste-paste-${key}.json

  repeat:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage repeat --arm repeat --budget ${item.budget} --draw ${item.draw}
    params: [repeat]
    deps:
      - artifacts/stamp/code-repeat
      - artifacts/ingest
      - artifacts/real/data/${key}
    outs:
      - artifacts/repeat/data/${key}
      - artifacts/records/repeat-repeat-${key}.json

  train:
    matrix: &runs
      detector: ${detectors}
      arm: ${arms}
      budget: ${budgets}
      draw: ${draws}
      seed: ${seeds}
    cmd: >-
      geodiffusion stage train --detector ${item.detector} --arm ${item.arm}
      --budget ${item.budget} --draw ${item.draw} --seed ${item.seed}
    params:
      - ${item.detector}
      - rule
      - augment
    deps:
      - artifacts/stamp/code-train
      - artifacts/stamp/source-${item.detector}
      - artifacts/stamp/mix-${item.arm}   # `mix` and `audit.action`, for the arms that they concern
      - artifacts/ingest
      # For the real arm these two are one path, so no generator is upstream.
      - artifacts/real/data/${item.budget}-${item.draw}
      - artifacts/${item.arm}/data/${item.budget}-${item.draw}
    outs:
      - artifacts/${item.arm}/detector/${item.detector}-${item.budget}-${item.draw}-${item.seed}
      - artifacts/records/train-${key}.json

  evaluate:
    matrix: *runs
    cmd: >-
      geodiffusion stage evaluate --detector ${item.detector} --arm ${item.arm}
      --budget ${item.budget} --draw ${item.draw} --seed ${item.seed}
    params: [evaluate]
    deps:
      - artifacts/stamp/code-evaluate
      - artifacts/ingest
      - artifacts/${item.arm}/detector/${item.detector}-${item.budget}-${item.draw}-${item.seed}
    outs:
      - artifacts/${item.arm}/scores/${item.detector}-${item.budget}-${item.draw}-${item.seed}
      - artifacts/records/evaluate-${key}.json

  judge:
    cmd: geodiffusion stage judge
    params: [judge, augment]
    deps: [artifacts/stamp/code-judge, artifacts/stamp/source-judge, artifacts/ingest]
    outs: [artifacts/judge, artifacts/records/judge.json]

  fidelity:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage fidelity --arm subset --budget ${item.budget} --draw ${item.draw}
    params: [fidelity, sampler, augment, evaluate.split]
    deps:
      - artifacts/stamp/code-fidelity
      - artifacts/stamp/source-fidelity
      - artifacts/ingest
      - artifacts/real/data/${key}
      - artifacts/judge
      - artifacts/subset/generator/${key}
    outs:
      - artifacts/subset/fidelity/${key}
      - artifacts/records/fidelity-subset-${key}.json

  fidelity_full:
    matrix:
      draw: ${draws}
    cmd: geodiffusion stage fidelity --arm full --draw ${item.draw}
    params: [fidelity, sampler, augment, evaluate.split]
    deps:
      - artifacts/stamp/code-fidelity
      - artifacts/stamp/source-fidelity
      - artifacts/ingest
      - artifacts/judge
      - artifacts/full/generator/${key}
    outs:
      - artifacts/full/fidelity/${key}
      - artifacts/records/fidelity-full-${key}.json

  # Depending on an arm's whole folder puts every stage that writes there upstream.
  report_arm:
    matrix:
      arm: ${arms}
    cmd: geodiffusion stage report_arm --arm ${item.arm}
    params: [budgets, detectors, draws, seeds, audit]
    deps:
      - artifacts/stamp/code-report_arm
      - artifacts/ingest
      - artifacts/${item.arm}
    outs:
      - artifacts/report_arm/${item.arm}
      - artifacts/records/report_arm-${item.arm}.json

  report:
    cmd: geodiffusion stage report
    params: [arms, rule, verdict]
    deps: [artifacts/stamp/code-report, artifacts/ingest, artifacts/report_arm]
    outs: [artifacts/report, artifacts/records/report.json]

metrics:
  - artifacts/report/metrics.json

plots:
  - artifacts/report/curves.csv:
      template: artifacts/report/curves.vega.json
      title: mAP against the budget of real images
      x: budget
      y: mAP
  - artifacts/report/losses:
      x: step
      y: loss
  - artifacts/report/previews
