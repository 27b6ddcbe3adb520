apiVersion: v2
name: streamtrain
description: Keeps an XGBoost fraud model fresh from Kafka, and serves it. One release runs one model.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.25.0-0"
