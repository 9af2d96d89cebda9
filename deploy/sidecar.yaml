# A guard beside each vLLM replica. Build the image from deploy/Dockerfile, push it, and make the secret:
#   kubectl create secret generic rerail --from-literal=token=… --from-literal=db=postgresql://…
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
spec:
  replicas: 2
  selector:
    matchLabels: {app: llm}
  template:
    metadata:
      labels: {app: llm}
    spec:
      terminationGracePeriodSeconds: 150  # more than the pause below and the guard's --drain
      initContainers:
        # As a native sidecar (Kubernetes 1.29 and later), the engine is stopped only after the guard has drained.
        - name: engine
          restartPolicy: Always
          image: vllm/vllm-openai:v0.35.0
          args: [HuggingFaceTB/SmolLM2-135M-Instruct, --host, 127.0.0.1, --port, "8000", --enable-prompt-tokens-details]
          resources:
            limits: {nvidia.com/gpu: 1}
      containers:
        - name: rerail
          image: rerail:0.2.0
          args: [serve, "http://127.0.0.1:8000"]
          env:
            - name: RERAIL_REPLICA
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: RERAIL_TOKEN
              valueFrom: {secretKeyRef: {name: rerail, key: token}}
            # If the engine needs a key, give it in RERAIL_API_KEY, or the guard cannot check the engine's health.
            - name: RERAIL_DB
              valueFrom: {secretKeyRef: {name: rerail, key: db}}
          ports:
            - {name: http, containerPort: 7245}
          readinessProbe:
            httpGet: {path: /rerail/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /rerail/health, port: http}
            timeoutSeconds: 10
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}  # until the Service has stopped sending requests here
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
      enableServiceLinks: false  # a Service named rerail would set RERAIL_PORT
---
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  selector: {app: llm}
  ports:
    - {name: http, port: 80, targetPort: http}
