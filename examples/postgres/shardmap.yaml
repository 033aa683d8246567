# Add or remove servers here, or with: kubectl scale -n notes shardmap/notes --replicas=3
apiVersion: shardmap.dev/v1alpha1
kind: ShardMap
metadata:
  name: notes
spec:
  shards:
    - {id: t0, start: 0, end: 999}
    - {id: t1, start: 1000, end: 1999}
    - {id: t2, start: 2000, end: 2999}
    - {id: t3, start: 3000, end: 3999}
    - {id: t4, start: 4000, end: 4999}
    - {id: t5, start: 5000, end: 5999}
    - {id: t6, start: 6000, end: 6999}
    - {id: t7, start: 7000, end: 7999}
    - {id: t8, start: 8000, end: 8999}
    - {id: t9, start: 9000, end: 9999}
    - {id: t10, start: 10000, end: 10999}
    - {id: t11, start: 11000, end: 11999}
  ring:
    statefulSet: {name: notes, replicas: 2}
    maxLoadPercent: 100
  migration:
    mode: Acknowledged
    handover: Exclusive
    progressDeadlineSeconds: 600
