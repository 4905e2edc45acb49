# Headless: a cluster IP would balance connections, and a gRPC client keeps one. Put a proxy that
# balances calls in front, such as nginx or Envoy.
apiVersion: v1
kind: Service
metadata:
  name: conceptserve
spec:
  clusterIP: None
  selector: {app: conceptserve}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
