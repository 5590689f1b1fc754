import org.apache.activemq.broker.BrokerService;

/** Runs ActiveMQ Classic with its KahaDB store in a directory, and a connector for each further argument. */
public class Classic {
    public static void main(String[] args) throws Exception {
        BrokerService broker = new BrokerService();
        broker.setDataDirectory(args[0]);
        broker.getManagementContext().setCreateConnector(false); // as in the activemq.xml that it ships with
        for (int i = 1; i < args.length; i++) {
            broker.addConnector(args[i]);
        }
        broker.start();
        System.out.println("The broker is active");
        broker.waitUntilStopped();
    }
}
