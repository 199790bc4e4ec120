# Replicas that share one volume of models. Push the image, put its name below, and create the keys first:
#   kubectl create secret generic opwright-keys --from-literal=OPWRIGHT_API_KEYS="$(openssl rand -hex 24)"
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: opwright-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: opwright
spec:
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: opwright
  template:
    metadata:
      labels:
        app: opwright
    spec:
      # Otherwise Kubernetes sets OPWRIGHT_PORT to the Service's URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: opwright
          image: opwright:0.1.0
          ports:
            - name: http
              containerPort: 8000
          envFrom:
            - secretRef:
                name: opwright-keys
          # The threads and the default limits follow from these.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # New requests still arrive while the pod is taken out of the Service.
            preStop:
              exec:
                command: [sleep, "5"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: models, mountPath: /data}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: opwright-models
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: opwright
spec:
  selector:
    app: opwright
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: opwright
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: opwright}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: opwright
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: opwright
