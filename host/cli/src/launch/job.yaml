---
apiVersion: batch/v1
kind: Job
metadata: { name: @NAME@-@PART@, labels: { sandlot/run: "@NAME@" } }
spec:
  completionMode: Indexed
  completions: @COUNT@
  parallelism: @COUNT@
  backoffLimit: @RETRIES@
  podFailurePolicy:
    rules:
      - { action: Ignore, onPodConditions: [{ type: DisruptionTarget, status: "True" }] }
      - { action: FailJob, onExitCodes: { operator: In, values: [2] } }
  template:
    metadata: { labels: { sandlot/run: "@NAME@", sandlot/part: @PART@ } }
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      containers:
        - name: sandlot
          image: @IMAGE@
          args: @ARGUMENTS@
          env:
            - { name: MASTER_ADDR, value: "@NAME@" }
            - { name: MASTER_PORT, value: "@PORT@" }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "graphics,compute,utility" }
          resources: { limits: @RESOURCES@ }
          volumeMounts:
            - { name: secret, mountPath: /secret, readOnly: true }
            - { name: recipe, mountPath: /recipe, readOnly: true }
@MOUNT@      volumes:
        - { name: secret, secret: { secretName: "@NAME@", defaultMode: 288 } }
        - { name: recipe, configMap: { name: "@NAME@" } }
@VOLUME@