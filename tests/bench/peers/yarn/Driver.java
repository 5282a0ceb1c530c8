import java.net.InetSocketAddress;
import java.security.PrivilegedExceptionAction;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.IntStream;
import org.apache.hadoop.security.SecurityUtil;
import org.apache.hadoop.security.UserGroupInformation;
import org.apache.hadoop.yarn.api.ApplicationMasterProtocol;
import org.apache.hadoop.yarn.api.protocolrecords.*;
import org.apache.hadoop.yarn.api.records.*;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.ipc.YarnRPC;
import org.apache.hadoop.yarn.server.api.ResourceTracker;
import org.apache.hadoop.yarn.server.api.protocolrecords.*;
import org.apache.hadoop.yarn.server.api.records.*;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMAppState;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.attempt.RMAppAttemptState;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.capacity.CapacitySchedulerConfiguration;
import org.apache.hadoop.yarn.util.Records;
import org.apache.hadoop.yarn.util.YarnVersionInfo;

/**
 * The workload of `neap bench`, on YARN's ResourceManager, with no journal.
 *
 * <p>Arguments: heartbeat or async; direct, for calls with no network and no encoding, or rpc; the seconds of warm-up; the
 * seconds of each window; and how many windows.
 * It prints the
 * allocations a second of each window, and then the 99th percentile from ask to grant, in ms, at half their median.
 */
public final class Driver {
    private static final int NODES = 5000;
    /** Threads that send heartbeats, so that a slow answer does not hold all of them up. */
    private static final int HEARTS = 4;
    private static final int JOBS = 200;
    private static final int QUEUES = 10;
    private static final int WAITING_PER_JOB = 500;
    private static final int TASKS_PER_ASK = 20;
    private static final int[][] CPUS_AND_GIB = {{1, 2}, {2, 4}, {1, 8}, {4, 8}};
    private static final Priority PRIORITY = Priority.newInstance(0);

    private final ResourceManager manager;
    private final boolean isDirect;
    private final ResourceTracker tracker;
    private final Map<NodeId, Node> nodes = new HashMap<>();
    private final List<Master> masters = new ArrayList<>();
    private final List<Long> delays = new ArrayList<>();

    private record Task(ContainerId id, long ends) {}

    private static long millis() {
        return System.nanoTime() / 1_000_000;
    }

    private final class Node {
        final NodeId id;
        final ConcurrentLinkedQueue<Task> tasks = new ConcurrentLinkedQueue<>();
        final RegisterNodeManagerResponse welcome;
        int response;

        Node(int number) throws Exception {
            id = NodeId.newInstance("127.1." + number / 250 + "." + (1 + number % 250), 1);
            Resource size = Resource.newInstance(256 * 1024, 64);
            var request = RegisterNodeManagerRequest.newInstance(id, 2, size, YarnVersionInfo.getVersion(), null, null);
            welcome = tracker.registerNodeManager(request);
        }

        void beat() throws Exception {
            List<ContainerStatus> statuses = new ArrayList<>();
            for (var each = tasks.iterator(); each.hasNext(); ) {
                Task task = each.next();
                boolean ended = task.ends() <= millis();
                statuses.add(ContainerStatus.newInstance(task.id(), ended ? ContainerState.COMPLETE : ContainerState.RUNNING, "", 0));
                if (ended) {
                    each.remove();
                }
            }
            var status = NodeStatus.newInstance(id, response, statuses, null, NodeHealthStatus.newInstance(true, "", 0), null, null, null);
            var beat = NodeHeartbeatRequest.newInstance(status, welcome.getContainerTokenMasterKey(), welcome.getNMTokenMasterKey(), null);
            response = tracker.nodeHeartbeat(beat).getResponseId();
        }
    }

    private final class Master {
        final int number;
        final UserGroupInformation login;
        final ApplicationMasterProtocol service;
        /** When each task that waits was asked for. */
        final ArrayDeque<Long> waiting = new ArrayDeque<>();
        int response;
        long polled;

        Master(int number) throws Exception {
            this.number = number;
            var client = manager.getClientRMService();
            ApplicationId id = client.getNewApplication(GetNewApplicationRequest.newInstance()).getApplicationId();
            var launch = Records.newRecord(ContainerLaunchContext.class);
            var job = ApplicationSubmissionContext.newInstance(id, "bench", "q" + number % QUEUES, PRIORITY, launch, true, false, 1, null);
            client.submitApplication(SubmitApplicationRequest.newInstance(job));
            var app = manager.getRMContext().getRMApps().get(id);
            while (app.getCurrentAppAttempt() == null || app.getCurrentAppAttempt().getState() != RMAppAttemptState.LAUNCHED) {
                if (app.getState() == RMAppState.FAILED) {
                    throw new IllegalStateException(app.getDiagnostics().toString());
                }
                Thread.sleep(1);
            }
            login = UserGroupInformation.createRemoteUser(app.getCurrentAppAttempt().getAppAttemptId().toString());
            var token = app.getCurrentAppAttempt().getAMRMToken();
            var address = manager.getApplicationMasterService().getBindAddress();
            SecurityUtil.setTokenService(token, address);
            login.addToken(token);
            login.addTokenIdentifier(token.decodeIdentifier());
            service = isDirect ? manager.getApplicationMasterService() : call(() -> connect(ApplicationMasterProtocol.class, address));
            var hello = RegisterApplicationMasterRequest.newInstance("localhost", 0, "");
            call(() -> service.registerApplicationMaster(hello));
        }

        <T> T call(PrivilegedExceptionAction<T> action) throws Exception {
            return login.doAs(action);
        }

        /** Asks for more, and returns how many it has been granted. */
        int poll(int more) throws Exception {
            polled = millis();
            waiting.addAll(Collections.nCopies(more, polled));
            int[] size = CPUS_AND_GIB[number / QUEUES % CPUS_AND_GIB.length];
            var ask = ResourceRequest.newInstance(PRIORITY, ResourceRequest.ANY, Resource.newInstance(size[1] * 1024, size[0]), waiting.size());
            var request = AllocateRequest.newInstance(response, 0, more > 0 ? List.of(ask) : List.of(), List.of(), null);
            AllocateResponse reply = call(() -> service.allocate(request));
            response = reply.getResponseId();
            for (Container container : reply.getAllocatedContainers()) {
                nodes.get(container.getNodeId()).tasks.add(new Task(container.getId(), millis() + 500 + 1000L * number / JOBS));
                if (!waiting.isEmpty()) {
                    delays.add(millis() - waiting.remove());
                }
            }
            return reply.getAllocatedContainers().size();
        }
    }

    private static YarnConfiguration settings(boolean async) {
        var capacity = new CapacitySchedulerConfiguration(new YarnConfiguration(), false);
        Map<String, String> settings = new HashMap<>(Map.of(
                "resource-calculator", "org.apache.hadoop.yarn.util.resource.DominantResourceCalculator",
                "root.queues", String.join(",", IntStream.range(0, QUEUES).mapToObj(queue -> "q" + queue).toList()),
                "maximum-am-resource-percent", "1",
                "node-locality-delay", "-1",
                "per-node-heartbeat.maximum-container-assignments", "-1",
                "per-node-heartbeat.maximum-offswitch-assignments", "100",
                "schedule-asynchronously.enable", String.valueOf(async),
                "schedule-asynchronously.scheduling-interval-ms", "1"));
        for (int queue = 0; queue < QUEUES; queue++) {
            settings.put("root.q" + queue + ".capacity", String.valueOf(100 / QUEUES));
            settings.put("root.q" + queue + ".user-limit-factor", String.valueOf(QUEUES));
        }
        settings.forEach((key, value) -> capacity.set(CapacitySchedulerConfiguration.PREFIX + key, value));
        for (String service : List.of("", "scheduler.", "resource-tracker.", "admin.", "webapp.")) {
            capacity.set("yarn.resourcemanager." + service + "address", "127.0.0.1:0");
        }
        return new YarnConfiguration(capacity);
    }

    private <T> T connect(Class<T> protocol, InetSocketAddress address) {
        return protocol.cast(YarnRPC.create(manager.getConfig()).getProxy(protocol, address, manager.getConfig()));
    }

    private Driver(boolean async, boolean isDirect) throws Exception {
        this.isDirect = isDirect;
        manager = new ResourceManager() {
            @Override
            protected void startWepApp() {}
        };
        manager.init(settings(async));
        manager.start();
        var address = manager.getConfig().getSocketAddr(YarnConfiguration.RM_RESOURCE_TRACKER_ADDRESS, "", 0);
        tracker = isDirect ? manager.getResourceTrackerService() : connect(ResourceTracker.class, address);
        for (int number = 0; number < NODES; number++) {
            Node node = new Node(number);
            nodes.put(node.id, node);
        }
        List<Node> all = new ArrayList<>(nodes.values());
        for (int part = 0; part < HEARTS; part++) {
            List<Node> some = all.subList(part * NODES / HEARTS, (part + 1) * NODES / HEARTS);
            new Thread(() -> beatEverySecond(some)).start();
        }
        for (int number = 0; number < JOBS; number++) {
            masters.add(new Master(number));
        }
    }

    private void beatEverySecond(List<Node> all) {
        try {
            while (true) {
                long began = millis();
                for (int position = 0; position < all.size(); position++) {
                    Thread.sleep(Math.max(0, began + 1000L * position / all.size() - millis()));
                    all.get(position).beat();
                }
            }
        } catch (Exception error) {
            fail(error);
        }
    }

    /** Keeps a backlog. Returns allocations a second. */
    private double saturate(int seconds) throws Exception {
        long began = millis();
        long granted = 0;
        while (millis() - began < 1000L * seconds) {
            for (Master master : masters) {
                Thread.sleep(Math.max(0, master.polled + 100 - millis()));
                granted += master.poll(Math.max(0, WAITING_PER_JOB - master.waiting.size()));
            }
        }
        return 1000.0 * granted / (millis() - began);
    }

    /** Asks at a steady rate. A master that waits for something looks every 10 ms. */
    private void pace(double rate, int seconds) throws Exception {
        long began = millis();
        long asks = 0;
        while (millis() - began < 1000L * seconds) {
            while (asks * TASKS_PER_ASK < rate * (millis() - began) / 1000) {
                masters.get((int) (asks++ % JOBS)).poll(TASKS_PER_ASK);
            }
            for (Master master : masters) {
                if (millis() - master.polled >= (master.waiting.isEmpty() ? 1000 : 10)) {
                    master.poll(0);
                }
            }
            Thread.sleep(1);
        }
    }

    private void measure(int warmUp, int seconds, int windows) throws Exception {
        saturate(warmUp);
        List<Double> rates = new ArrayList<>();
        for (int window = 0; window < windows; window++) {
            rates.add(saturate(seconds));
            System.out.println("rate " + rates.get(window));
        }
        while (masters.stream().anyMatch(master -> !master.waiting.isEmpty())) {
            pace(0, 2);
        }
        Collections.sort(rates);
        pace(rates.get(windows / 2) / 2, 5);
        for (int window = 0; window < windows; window++) {
            delays.clear();
            pace(rates.get(windows / 2) / 2, seconds);
            Collections.sort(delays);
            System.out.println("p99 " + delays.get(delays.size() * 99 / 100));
        }
    }

    public static void main(String[] args) {
        try {
            org.apache.log4j.Logger.getRootLogger().setLevel(org.apache.log4j.Level.OFF);
            new Driver(args[0].equals("async"), args[1].equals("direct"))
                    .measure(Integer.parseInt(args[2]), Integer.parseInt(args[3]), Integer.parseInt(args[4]));
        } catch (Exception | LinkageError error) {
            fail(error);
        }
        Runtime.getRuntime().halt(0);
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
