# deploy/render-kustomize writes this from deploy/helm/streamtrain/templates/kustomize/driver.yaml.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: trainer
spec:
  template:
    spec:
      automountServiceAccountToken: true
      containers:
        - name: trainer
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: EXECUTOR_IMAGE, value: "streamtrain-trainer:0.3.0" }
            - { name: STREAMTRAIN_SPARK__MASTER, value: "k8s://https://kubernetes.default.svc" }
            # XGBoost's tracker listens at spark.driver.host too. Sizes go in the config's `spark`.
            - name: STREAMTRAIN_SPARK__CONF
              value: >-
                {spark.driver.host: "$(POD_IP)",
                spark.kubernetes.driver.pod.name: "$(POD_NAME)",
                spark.kubernetes.namespace: "$(POD_NAMESPACE)",
                spark.kubernetes.container.image: "$(EXECUTOR_IMAGE)",
                spark.kubernetes.executor.podTemplateFile: /etc/executor/executor-pod.yaml,
                spark.kubernetes.executor.disableConfigMap: true,
                spark.kubernetes.driver.ownPersistentVolumeClaim: false,
                spark.kubernetes.driver.reusePersistentVolumeClaim: false}
          volumeMounts:
            - { name: executor, mountPath: /etc/executor, readOnly: true }
      volumes:
        - { name: executor, configMap: { name: streamtrain-executor } }
