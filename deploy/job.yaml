apiVersion: v1
kind: Namespace
metadata:
  name: ambit
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ambit-results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ambit
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimitPerIndex: 1
  podFailurePolicy:
    rules:
      # A mistake in the settings, or a guard, would end a second attempt the same way.
      - action: FailIndex
        onExitCodes: { containerName: agent, operator: In, values: [2, 3] }
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: registry.example.com/ambit:0.1.0
          args: [--max-time, 30m, --max-steps, "200"]
          env:
            - { name: REPOSITORY, value: "https://git.example.com/team/app.git" }
            - { name: BASE, value: main }
            - { name: TASKS, value: /tasks }
            - { name: OUT, value: /results }
            - name: MODEL_API_KEY
              valueFrom:
                secretKeyRef: { name: ambit-model, key: key }
            - name: MIRROR_TOKEN
              valueFrom:
                secretKeyRef: { name: ambit-mirror, key: token, optional: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: settings, mountPath: /etc/ambit, readOnly: true }
            - { name: tasks, mountPath: /tasks, readOnly: true }
            - { name: results, mountPath: /results }
            - { name: home, mountPath: /home/agent }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: settings, configMap: { name: ambit-settings } }
        - { name: tasks, configMap: { name: ambit-tasks } }
        - { name: results, persistentVolumeClaim: { claimName: ambit-results } }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
