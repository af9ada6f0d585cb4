groups:
  - name: fruitjet
    rules:
      - alert: FruitjetDown
        expr: up{job=~"fruitjet.*"} == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the token."

      # A board that is still building its engine has no fruitjet_engine_info, and its camera is not to blame.
      - alert: FruitjetCameraLost
        expr: fruitjet_ready == 0 and on (instance) fruitjet_engine_info
        for: 1m
        annotations:
          summary: "Source {{ $labels.source }} of {{ $labels.instance }} gives no frames."

      - alert: FruitjetNoModel
        expr: fruitjet_build_info unless on (instance) fruitjet_engine_info
        for: 30m
        annotations:
          summary: "{{ $labels.instance }} has not loaded its model. Its /ready says why."

      - alert: FruitjetCameraBlind
        expr: fruitjet_picture_fault == 1
        for: 2m
        annotations:
          summary: "The picture from source {{ $labels.source }} of {{ $labels.instance }} is {{ $labels.fault }}."

      # The limits are those of the advice on the page. An idle GPU lowers its clock, which is not throttling.
      - alert: FruitjetThrottling
        expr: |
          fruitjet_gpu_temperature_celsius >= 90
          or fruitjet_cpu_temperature_celsius >= 90
          or (
            fruitjet_gpu_clock_hertz < 0.75 * fruitjet_gpu_max_clock_hertz
            and fruitjet_gpu_load_ratio >= 0.5
            and on (instance) rate(fruitjet_dropped_frames_total[2m]) > 0.1 * rate(fruitjet_frames_total[2m])
          )
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} is too hot, or its GPU is held below its clock limit while frames are dropped."

      - alert: FruitjetLowDisk
        expr: fruitjet_disk_free_bytes < 1e9
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has only {{ $value | humanize }}B of free disk."

      # The right model is taken to be the one that most boards run. To name it instead, use the whole hash from
      # `fruitjet status --json -`, as in: fruitjet_engine_info{model_hash!="0123456789abcdef0123"}
      - alert: FruitjetWrongModel
        expr: |
          fruitjet_engine_info unless on (model_hash) (
            count by (model_hash) (fruitjet_engine_info) > scalar(count(fruitjet_engine_info)) / 2
          )
        for: 30m
        annotations:
          summary: "{{ $labels.instance }} runs {{ $labels.model }}, which most boards do not."
