# A config for the payments that `streamtrain demo` simulates. docs/config.md lists every key.
name: payments
store: ./state # relative to this file

kafka:
  bootstrap_servers: 127.0.0.1:9092
  topic: payments

schema:
  id: payment_id # a repeated id is trained on once
  time: time
  label: fraud
  features: [amount, merchant, online, km_from_home, device_days, recent_payments]
  categorical: [merchant]

window:
  size: 1h
  label_delay: 0s # how long after its end a window's labels are known
  warmup: 3 # matured windows before the first fit

training:
  engine: xgboost4j
  params: { max_depth: 6 }

serving: { host: 127.0.0.1, port: 8080 }
metrics: { host: 127.0.0.1, port: 9108 }
