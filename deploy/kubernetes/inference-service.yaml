# For clusters with KServe, in place of opwright.yaml. It serves the model files at STORAGE_URI under /v2.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: opwright
spec:
  predictor:
    minReplicas: 1
    maxReplicas: 10
    enableServiceLinks: false
    containers:
      - name: kserve-container
        image: opwright:0.1.0
        ports:
          - {containerPort: 8000, protocol: TCP}
        env:
          - {name: STORAGE_URI, value: "pvc://model-files/"}
          - {name: PROTOCOL, value: v2}
          - {name: OPWRIGHT_MODELS, value: /mnt/models}
          # These pods share no store, so an upload would reach only one of them.
          - {name: OPWRIGHT_MAX_MODELS, value: "0"}
        envFrom:
          - secretRef:
              name: opwright-keys
        resources:
          requests: {cpu: "2", memory: 2Gi}
          limits: {cpu: "2", memory: 2Gi}
        readinessProbe:
          httpGet: {path: /v2/health/ready, port: 8000}
          timeoutSeconds: 5
