# geodiffusion writes its own stages in this file, and keeps them in step with params.yaml.
# You may add stages, metrics and plots of your own. They are kept.
stages:
  stamp:
    cmd: geodiffusion stage stamp
    always_changed: true
    outs:
      - artifacts/stamp
    meta:
      arms:
        - real
        - subset
      audit: true
      optional:
        - aim
        - check
      versions:
        stamp: 1
        ingest: 2
        source: 1
        split: 2
        add: 1
        trial: 1
        aim: 1
        encode: 1
        finetune: 1
        judge: 1
        check: 1
        shortcuts: 1
        sample: 1
        audit: 2
        paste: 2
        repeat: 1
        train: 1
        oracle: 1
        fidelity: 2
        quality: 1
        evaluate: 2
        choose: 1
        report_arm: 3
        report: 3
        real: 1
        subset: 1
        full: 1
        outside: 1
        faster_rcnn: 1
        diffusiondet: 1
        transformers: 1
        command: 1

  ingest:
    cmd: geodiffusion stage ingest
    params:
      - data
    deps:
      - artifacts/stamp/version-ingest
      - artifacts/stamp/source-data
    outs:
      - artifacts/ingest
      - artifacts/records/ingest.json
      - artifacts/contents/ingest
      - held_out.json:
          cache: false
          persist: true

  split:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage split --budget ${item.budget} --draw ${item.draw}
    deps:
      - artifacts/stamp/version-split
      - artifacts/contents/ingest/train
      - artifacts/contents/ingest/groups
    outs:
      - artifacts/real/data/${item.budget}-${item.draw}
      - artifacts/records/split-${item.budget}-${item.draw}.json
      - artifacts/contents/split-${item.budget}-${item.draw}

  aim:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage aim --detector ${detectors[0]} --budget ${item.budget} --draw ${item.draw} --seed ${seeds[0]}
    deps:
      - artifacts/stamp/version-aim
      - artifacts/contents/split-${item.budget}-${item.draw}
      - artifacts/real/detector/${detectors[0]}-${item.budget}-${item.draw}-${seeds[0]}
    outs:
      - artifacts/real/aim/${item.budget}-${item.draw}
      - artifacts/records/aim-${detectors[0]}-${item.budget}-${item.draw}-${seeds[0]}.json

  encode:
    cmd: geodiffusion stage encode
    deps:
      - artifacts/stamp/version-encode
      - artifacts/stamp/source-generator
      - artifacts/stamp/settings-encode
      - artifacts/contents/ingest/images
    outs:
      - artifacts/encode
      - artifacts/records/encode.json

  judge:
    cmd: geodiffusion stage judge
    params:
      - judge
      - augment
    deps:
      - artifacts/stamp/version-judge
      - artifacts/stamp/source-judge
      - artifacts/stamp/version-faster_rcnn
      - artifacts/stamp/settings-equal
      - artifacts/contents/ingest/train
    outs:
      - artifacts/judge
      - artifacts/records/judge.json

  oracle:
    cmd: geodiffusion stage oracle
    params:
      - fidelity
      - evaluate.split
    deps:
      - artifacts/stamp/version-oracle
      - artifacts/stamp/source-fidelity
      - artifacts/contents/ingest/${evaluate.split}
      - artifacts/judge
    outs:
      - artifacts/oracle
      - artifacts/records/oracle.json

  finetune:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage finetune --arm subset --budget ${item.budget} --draw ${item.draw}
    params:
      - generator
      - finetune
    deps:
      - artifacts/stamp/version-finetune
      - artifacts/stamp/source-generator
      - artifacts/contents/split-${item.budget}-${item.draw}
      - artifacts/encode
    outs:
      - artifacts/subset/generator/${item.budget}-${item.draw}
      - artifacts/records/finetune-subset-${item.budget}-${item.draw}.json

  check:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage check --arm subset --budget ${item.budget} --draw ${item.draw}
    params:
      - augment
      - layouts
      - sampler
    deps:
      - artifacts/stamp/version-check
      - artifacts/stamp/settings-check
      - artifacts/stamp/source-check
      - artifacts/contents/split-${item.budget}-${item.draw}
      - artifacts/subset/generator/${item.budget}-${item.draw}
    outs:
      - artifacts/subset/check/${item.budget}-${item.draw}
      - artifacts/records/check-subset-${item.budget}-${item.draw}.json

  sample:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage sample --arm subset --budget ${item.budget} --draw ${item.draw}
    params:
      - augment
      - layouts
      - sampler
    deps:
      - artifacts/stamp/version-sample
      - artifacts/contents/split-${item.budget}-${item.draw}
      - artifacts/subset/generator/${item.budget}-${item.draw}
      - artifacts/real/aim/${item.budget}-${item.draw}
    outs:
      - artifacts/subset/data/${item.budget}-${item.draw}/shards
      - artifacts/records/sample-subset-${item.budget}-${item.draw}.json

  fidelity:
    matrix:
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage fidelity --arm subset --budget ${item.budget} --draw ${item.draw}
    params:
      - fidelity
      - sampler
      - augment
      - evaluate.split
    deps:
      - artifacts/stamp/version-fidelity
      - artifacts/stamp/source-fidelity
      - artifacts/contents/split-${item.budget}-${item.draw}
      - artifacts/contents/ingest/${evaluate.split}
      - artifacts/subset/generator/${item.budget}-${item.draw}
      - artifacts/judge
      - artifacts/oracle
    outs:
      - artifacts/subset/fidelity/${item.budget}-${item.draw}
      - artifacts/records/fidelity-subset-${item.budget}-${item.draw}.json

  audit:
    matrix:
      detector: ${audit.by}
      arm:
        - subset
      budget: ${budgets}
      draw: ${draws}
    cmd: geodiffusion stage audit --detector ${item.detector} --arm ${item.arm} --budget ${item.budget} --draw ${item.draw} --seed ${seeds[0]}
    deps:
      - artifacts/stamp/version-audit
      - artifacts/stamp/settings-audit
      - artifacts/contents/split-${item.budget}-${item.draw}
      - artifacts/${item.arm}/data/${item.budget}-${item.draw}/shards
      - artifacts/real/detector/${item.detector}-${item.budget}-${item.draw}-${seeds[0]}
    outs:
      - artifacts/${item.arm}/data/${item.budget}-${item.draw}/audit
      - artifacts/records/audit-${item.detector}-${item.arm}-${item.budget}-${item.draw}-${seeds[0]}.json

  train:
    matrix:
      detector: ${detectors}
      arm: ${arms}
      budget: ${budgets}
      draw: ${draws}
      seed: ${seeds}
    cmd: geodiffusion stage train --detector ${item.detector} --arm ${item.arm} --budget ${item.budget} --draw ${item.draw} --seed ${item.seed}
    params:
      - rule
      - augment
    deps:
      - artifacts/stamp/version-train
      - artifacts/stamp/version-${item.detector}
      - artifacts/stamp/version-${item.arm}
      - artifacts/stamp/source-${item.detector}
      - artifacts/stamp/settings-equal
      - artifacts/stamp/settings-own-${item.detector}
      - artifacts/stamp/settings-mix-${item.arm}
      - artifacts/contents/split-${item.budget}-${item.draw}
      - artifacts/${item.arm}/data/${item.budget}-${item.draw}
    outs:
      - artifacts/${item.arm}/detector/${item.detector}-${item.budget}-${item.draw}-${item.seed}
      - artifacts/records/train-${item.detector}-${item.arm}-${item.budget}-${item.draw}-${item.seed}.json

  evaluate:
    matrix:
      detector: ${detectors}
      arm: ${arms}
      budget: ${budgets}
      draw: ${draws}
      seed: ${seeds}
    cmd: geodiffusion stage evaluate --detector ${item.detector} --arm ${item.arm} --budget ${item.budget} --draw ${item.draw} --seed ${item.seed}
    params:
      - evaluate.split
    deps:
      - artifacts/stamp/version-evaluate
      - artifacts/stamp/settings-test-${item.detector}
      - artifacts/stamp/source-test-${item.detector}
      - artifacts/contents/ingest/${evaluate.split}
      - artifacts/${item.arm}/detector/${item.detector}-${item.budget}-${item.draw}-${item.seed}
    outs:
      - artifacts/${item.arm}/scores/${item.detector}-${item.budget}-${item.draw}-${item.seed}
      - artifacts/records/evaluate-${item.detector}-${item.arm}-${item.budget}-${item.draw}-${item.seed}.json

  report_arm:
    matrix:
      arm: ${arms}
    cmd: geodiffusion stage report_arm --arm ${item.arm}
    params:
      - budgets
      - detectors
      - draws
      - seeds
    deps:
      - artifacts/stamp/version-report_arm
      - artifacts/stamp/settings-report
      - artifacts/ingest
      - artifacts/${item.arm}
    outs:
      - artifacts/report_arm/${item.arm}
      - artifacts/records/report_arm-${item.arm}.json

  report:
    cmd: geodiffusion stage report
    params:
      - arms
      - rule
      - verdict
    deps:
      - artifacts/stamp/version-report
      - artifacts/stamp/source-upgrades
      - artifacts/ingest
      - artifacts/report_arm
    outs:
      - artifacts/report
      - artifacts/records/report.json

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
