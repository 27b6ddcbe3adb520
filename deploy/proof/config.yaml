# For the payments that load.py sends. Its windows are short, so that versions come quickly.
name: payments
store: /var/store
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
  features: [amount, merchant, online, km_from_home, device_days, recent_payments]
  categorical: [merchant]
  entities: {terminal: [terminal]}
streams:
  - {name: answers, topic: answers, payment: payment_id, outcome_observed: status == "approved"}
activity:
  lag: 1s
  aggregates:
    - {name: declines_1m, stream: answers, by: [terminal], where: status == "declined", op: count, over: 1m}
    - {name: declines_1d, stream: answers, by: [terminal], where: status == "declined", op: count, over: 1d}
window: {size: 20s, label_delay: 5s, label_horizon: 5m, unlabelled: negative}
# So few rows give noisy models, and this proves the install and not them.
gate: {tolerance: 9, label_check: false}
training: {params: {num_round: 20}}
decision: {threshold: 0.9}
# So that executors fit on a small node.
spark: {kubernetes.executor.request.cores: 100m}
