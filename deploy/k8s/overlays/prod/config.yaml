# `streamtrain init FILE` infers the schema and the window from a sample.
name: fraud
store: s3://your-bucket/fraud
kafka:
  bootstrap_servers: kafka.example.com:9093
  topic: transactions
  label_topic: chargebacks
  decision_topic: fraud-decisions
  tls: {}
  sasl:
    mechanism: SCRAM-SHA-512
    username: streamtrain
    password: { env: KAFKA_PASSWORD } # from the Secrets streamtrain-trainer and streamtrain-server
schema:
  id: transaction_id
  time: event_time
  label: is_fraud
  label_time: reported_at
  features: [amount, merchant_category]
  categorical: [merchant_category]
window:
  size: 1d
  label_delay: 7d
  label_horizon: 90d
  unlabelled: negative
  warmup: 14
decision:
  flag_share: 0.01
