apiVersion: v1
kind: Secret
metadata: { name: "@NAME@", labels: { sandlot/run: "@NAME@" } }
immutable: true
stringData: { secret: @SECRET@ }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: "@NAME@", labels: { sandlot/run: "@NAME@" } }
data:
  recipe.toml: |
@RECIPE@---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: "@NAME@", labels: { sandlot/run: "@NAME@" } }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: @STORAGE@Mi } }
---
apiVersion: v1
kind: Service
metadata: { name: "@NAME@", labels: { sandlot/run: "@NAME@" } }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { sandlot/run: "@NAME@", sandlot/part: leader }
  ports: [{ name: quic, protocol: UDP, port: @PORT@ }]
