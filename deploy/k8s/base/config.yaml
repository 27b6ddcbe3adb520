# For the payments that `streamtrain simulate` sends. An overlay replaces it with your own.
name: payments
store: s3://streamtrain/payments # shared by the trainer and the servers, with no shared volume
kafka:
  bootstrap_servers: kafka:9092
  topic: payments
  label_topic: chargebacks
  decision_topic: decisions
schema:
  id: payment_id
  time: time
  label: fraud
  label_time: reported_at
  amount: amount
  served_score: score
  features: [amount, merchant, online, km_from_home, device_days, recent_payments]
  categorical: [merchant]
  entities: {terminal: [terminal]}
  segments: [merchant]
activity:
  lag: 1s
window:
  size: 1m
  label_delay: 1m
  label_horizon: 15m
  unlabelled: negative
decision:
  costs:
    fraud: {fixed: 15, share: 1.0}
    wrong_decline: {fixed: 5, share: 0.02}
